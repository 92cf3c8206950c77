"""A read and checked dataset, kept in the user's cache folder until any of its files changes."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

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
        self.worthwhile = len(layout.entries) >= FEWEST_FILES
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        key = ascii((layout.root, layout.root.resolve(), layout.settings, question))
        self.path = cache / "sage" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.index"
        # The readers' own files count too, so that an upgrade never meets an older reading.
        code = (entry for entry in walk(Path(__file__).parent) if entry.name.endswith(".py"))
        self.stamp = _stamp([*layout.entries, *code]) if self.worthwhile else ""

    def load(self) -> Dataset | None:
        with suppress(OSError, SafetensorError), safe_open(self.path, "np") as file:
            if (details := file.metadata())["stamp"] == self.stamp:
                groups: dict[str, dict] = {"samples": {}, "objects": {}, "rows": {}}
                for name in file.keys():  # noqa: SIM118
                    group, column = name.split("/")
                    groups[group][column] = file.get_tensor(name)
                facts = json.loads(details["facts"])
                facts["classes"] = msgspec.convert(facts["classes"], Classes)
                facts["held_out"] = tuple(facts["held_out"])
                samples = Split(**groups["samples"], objects=Objects(**groups["objects"]))
                return Dataset(**facts, samples=samples, rows=groups["rows"])
        return None

    def save(self, dataset: Dataset) -> None:
        """A cache that cannot be written costs only time."""
        if not self.worthwhile:
            return
        facts, samples = dict(vars(dataset)), dict(vars(dataset.samples))
        groups = {
            "objects": vars(samples.pop("objects")),
            "samples": samples,
            "rows": facts.pop("rows"),
        }
        arrays = {
            f"{group}/{name}": np.ascontiguousarray(column)
            for group, columns in groups.items()
            for name, column in columns.items()
            if column is not None
        }
        del facts["samples"]
        details = {"stamp": self.stamp, "facts": json.dumps(facts, default=vars)}
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self.path) as draft:
                save_file(arrays, draft, details)
            for old in sorted(self.path.parent.glob("*.index"), key=os.path.getmtime)[:-KEPT]:
                old.unlink()
        except (OSError, SafetensorError) as error:
            logger.info(f"The dataset's index is not kept for next time: {error}")


def _stamp(entries: Iterable[os.DirEntry]) -> str:
    digest = hashlib.sha256()
    for entry in entries:
        with suppress(FileNotFoundError):  # a broken link
            state = entry.stat()
            digest.update(os.fsencode(f"{entry.path} {state.st_size} {state.st_mtime_ns}\n"))
    return digest.hexdigest()
