"""The options that the commands and the Python API share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

THRESHOLD = 0.3
"""The lowest score that a prediction is kept at."""

SETTINGS = {
    "data": "data.root",
    "labels": "data.labels",
    "ignore_index": "data.ignore_index",
    "init": "model.init",
    "work_dir": "work_dir",
    "model": "model.size",
    "weights": "model.weights",
    "steps": "train.steps",
    "batch": "train.batch",
    "seed": "train.seed",
    "size": "image.size",
    "device": "runtime.device",
}
"""The recipe setting that each option is short for."""


def as_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted keys: `cfg_options`, and over them the other options that are given."""
    settings = dict(options.get("cfg_options") or ())
    for option, key in SETTINGS.items():
        if (value := options.get(option)) is not None:
            text = os.fspath(value) if isinstance(value, os.PathLike) else value
            at_home = isinstance(text, str) and text.startswith("~/")
            settings[key] = str(Path(text).expanduser()) if at_home else text
    return settings
