"""A read and checked dataset, kept in the user's cache folder until any of its files changes.

An index is a folder of arrays, which every rank and worker of a machine maps, and so shares.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from sage.data.formats.layout import Layout
from sage.data.sample import Classes, Objects
from sage.data.split import Dataset, Split
from sage.files import replacing, walk

logger = logging.getLogger(__name__)

FEWEST_FILES = 1000
"""A smaller folder is read in about the time that its index would be."""
KEPT = 8


class Index:
    def __init__(self, layout: Layout, question: object) -> None:
        """`question` is everything but the files that the reading depends on."""
        self.layout = layout
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        self.key = _digest([ascii((layout.root, layout.root.resolve(), layout.settings, question))])
        # The readers' own files count too, so that an upgrade never meets an older reading.
        code = (entry for entry in walk(Path(__file__).parent) if entry.name.endswith(".py"))
        stamp = _digest(map(_state, [*layout.entries, *code]))
        self.folder = cache / "sage" / "datasets" / f"{self.key}-{stamp}"

    def load(self) -> Dataset | None:
        with suppress(OSError, EOFError, ValueError):
            facts = json.loads((self.folder / "facts.json").read_bytes())
            groups: dict[str, dict] = {"samples": {}, "objects": {}, "rows": {}}
            for group, name in facts.pop("arrays"):
                groups[group][name] = np.asarray(np.load(self.folder / f"{group}.{name}.npy", "c"))
            facts["classes"] = msgspec.convert(facts["classes"], Classes)
            facts["held_out"] = tuple(facts["held_out"])
            samples = Split(**groups["samples"], objects=Objects(**groups["objects"]))
            return Dataset(**facts, samples=samples, rows=groups["rows"])
        return None

    def save(self, dataset: Dataset) -> None:
        """A cache that cannot be written costs only time."""
        if len(self.layout.entries) < FEWEST_FILES:
            return
        if not {*dataset.samples.paths()} <= {*map(str, self.layout.images)}:
            return  # a change to an image elsewhere would go unnoticed
        facts = dict(vars(dataset))
        groups = {"samples": dict(vars(facts.pop("samples"))), "rows": facts.pop("rows")}
        groups["objects"] = vars(groups["samples"].pop("objects"))
        facts["arrays"] = [(g, n) for g in groups for n in groups[g] if groups[g][n] is not None]
        try:
            self._make_room()
            for group, name in facts["arrays"]:
                with (
                    replacing(self.folder / f"{group}.{name}.npy") as draft,
                    draft.open("wb") as file,
                ):
                    np.save(file, groups[group][name])
            with replacing(self.folder / "facts.json") as draft:  # last, so the index is whole
                draft.write_text(json.dumps(facts, default=vars))
        except OSError as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            logger.info(f"The dataset's index is not kept for next time: {error}")

    def _make_room(self) -> None:
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        others = sorted({*self.folder.parent.glob("*-*")} - {self.folder}, key=os.path.getmtime)
        for old in {*others[: 1 - KEPT], *(f for f in others if f.name.startswith(self.key))}:
            shutil.rmtree(old, ignore_errors=True)


def _state(entry: os.DirEntry) -> str:
    try:
        state = entry.stat()
    except OSError:  # a broken link
        return entry.path
    return f"{entry.path} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()[:16]
