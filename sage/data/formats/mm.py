"""Any MMDetection or MMSegmentation dataset, from the dataloaders of a config file."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from sage.data import masks
from sage.data.formats import coco, coco_folders, label_maps, voc
from sage.data.formats.layout import Layout
from sage.data.formats.shapes import Shape, Sheet, reading, stated_size, to_dataset
from sage.data.parallel import in_parallel
from sage.data.sample import Classes
from sage.data.split import Dataset
from sage.errors import SageError, first_line


def read(layout: Layout, config: Path, classes: Classes | None) -> Dataset:
    parts = list(_datasets(config, layout))
    if not parts:
        raise SageError(f"{config} has no train_dataloader with a dataset.")
    first = parts[0][1]
    if hasattr(first, "seg_map_suffix") and hasattr(first, "reduce_zero_label"):
        return _label_maps(layout, parts, classes)
    if all(hasattr(dataset, "COCOAPI") for _, dataset in parts):
        # Their own reader drops objects silently, and orders classes by the file, not by name.
        sources = [(coco.CocoFile(Path(d.ann_file)), use, _folder(d).joinpath) for use, d in parts]
        return coco_folders.read_sources(layout, sources, classes)
    rows = [(use, d, info) for use, d in parts for info in _loaded(d)]
    sheets = in_parallel(lambda row: _sheet(config, *row[1:]), rows)
    images = [(use, Path(info["img_path"])) for use, _, info in rows]
    ids = {name: key for key, name in enumerate(first.metainfo.get("classes") or ())}
    named = {shape.name for sheet in sheets for shape in sheet.shapes} <= ids.keys()
    return to_dataset(layout, images, sheets, classes, ids if named else None)


def _datasets(config: Path, layout: Layout) -> Iterator[tuple[str, Any]]:
    from mmengine.config import Config

    try:
        written = Config.fromfile(str(config))
        for split in ("train", "val", "test"):
            loader, use = written.get(f"{split}_dataloader"), layout.settings.use_of(split)
            if loader and use:
                yield from ((use, _build(plain)) for plain in _unwrapped(loader["dataset"]))
    except SageError:
        raise
    except Exception as error:
        kind = type(error).__name__
        raise SageError(
            f"Cannot build the datasets of {config}: {kind}: {first_line(error)}"
        ) from None


def _unwrapped(dataset: dict) -> list[dict]:
    """Without the wrappers that repeat, balance, mix or join datasets."""
    inner = dataset.get("datasets") or ([dataset["dataset"]] if "dataset" in dataset else None)
    return [dataset] if inner is None else [d for part in inner for d in _unwrapped(part)]


def _build(dataset: dict) -> Any:
    kind = dataset["type"]
    scope, _, name = kind.rpartition(".") if isinstance(kind, str) else ("", "", "")
    by_masks = "seg_map_path" in dataset.get("data_prefix", {})
    for package in [scope] if scope else ["mmseg"] if by_masks else ["mmdet", "mmseg"]:
        if isinstance(kind, str):
            import_module(f"{package}.datasets")
            kind = import_module(f"{package}.registry").DATASETS.get(name) or kind
    if isinstance(kind, str):
        raise SageError(
            f"No dataset called {kind} is registered. Add its module to custom_imports."
        )
    options = {key: value for key, value in dataset.items() if key not in ("type", "_scope_")}
    return kind(**options | {"pipeline": [], "lazy_init": True})


def _folder(dataset: Any) -> Path:
    return Path(dataset.data_prefix.get("img") or dataset.data_root or "")


def _loaded(dataset: Any) -> list[dict]:
    try:
        infos = dataset.load_data_list()
    except Exception as error:
        raise SageError(f"Cannot load {type(dataset).__name__}: {first_line(error)}") from None
    if not infos:
        raise SageError(f"{type(dataset).__name__} finds no images at {dataset.data_prefix}.")
    return infos


def _sheet(config: Path, dataset: Any, info: dict) -> Sheet:
    if "xml_path" in info:  # their reader skips the classes that the config does not name
        return voc.read_file(Path(info["xml_path"]))
    sheet = Sheet([], stated_size(info.get("width"), info.get("height")))
    with reading(config, f"the entry of {info['img_path']}"):
        for entry in info["instances"]:
            name, box = (
                dataset.metainfo["classes"][entry["bbox_label"]],
                [*map(float, entry["bbox"])],
            )
            shape = Shape(name, masks.box_around(box), corners=box if len(box) == 8 else None)
            shape.mask = coco.parse_mask(coco.typed(entry.get("mask")), sheet.size, sheet.repairs)
            shape.crowd = bool(entry.get("ignore_flag"))
            sheet.shapes.append(shape)
    return sheet


def _label_maps(layout: Layout, parts: list[tuple[str, Any]], classes: Classes | None) -> Dataset:
    pairs = [
        (use, Path(info["img_path"]), Path(info["seg_map_path"]))
        for use, dataset in parts
        for info in _loaded(dataset)
    ]
    dataset = parts[0][1]
    names, shift = dataset.metainfo.get("classes") or (), int(bool(dataset.reduce_zero_label))
    places = dataset.label_map or {key: key for key in range(len(names))}
    named = {key + shift: names[place] for key, place in places.items() if place != 255}
    ignored = (*range(shift), *(k + shift for k in places if k + shift not in named))
    return label_maps.read_pairs(layout, pairs, classes, named, ignored)
