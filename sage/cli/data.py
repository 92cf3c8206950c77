"""Show what training will see of a dataset: format, splits, classes and problems."""

import argparse
import json
from pathlib import Path
from typing import Any

from sage.cli import options
from sage.errors import SageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--task", metavar="TASK", help="default: the one that the labels suit best")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--preview", type=Path, metavar="FILE.png", help="draw augmented samples with their labels"
    )
    options.add_labels(parser)


def run(args: argparse.Namespace) -> None:
    from sage.tasks.inspection import inspect

    try:
        dataset, summary = inspect(args.folder, args.task, options.label_options(args))
    except SageError as error:
        if args.json:
            unread = {"format": None, "task": args.task, "problems": [str(error)]}
            print(json.dumps(unread | {"classes": [], "splits": {}}))
        raise
    print(json.dumps(summary) if args.json else _as_text(summary))
    if args.preview is not None:
        import sage.device  # noqa: F401  # it prepares the environment that torch starts in
        from sage.engine.preview import write_preview

        write_preview(dataset, summary["task"], args.preview)


def _as_text(summary: dict[str, Any]) -> str:
    splits = summary["splits"]

    def row(title: str, values: Any) -> str:
        # A name from a label file must not drive the terminal.
        title = "".join(c if c.isprintable() else " " for c in title)
        return f"{title:<34}" + "".join(f"{value:>14}" for value in values)

    lines = [f"Format: {summary['format']}", f"Task: {summary['task']}", "", row("", splits)]
    for key in splits["train"]:
        values = [split[key] for split in splits.values()]
        if key == "object_sizes":
            lines += [row(f"  {size}", (v[size] for v in values)) for size in values[0]]
        elif key != "per_class":
            shown = (" x ".join(map(str, v)) if isinstance(v, list) else f"{v:,}" for v in values)
            lines.append(row(key.replace("_", " ") + ", px" * key.endswith("size"), shown))
    lines += ["", f"{len(summary['classes'])} classes, with their ids"]
    for name, key in zip(summary["classes"], summary["ids"], strict=True):
        counts = (f"{split['per_class'][name]:,}" for split in splits.values())
        lines.append(row(f"  {name}" + f" ({key})" * (not name.startswith("#")), counts))
    if summary["keypoints"]:
        lines += ["", f"Keypoints: {', '.join(summary['keypoints'])}"]
    problems = summary["problems"]
    return "\n".join(
        [*lines, "", "Problems:" if problems else "No problems.", *(f"- {p}" for p in problems)]
    )
