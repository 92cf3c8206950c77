"""Synthetic datasets in each task's own format, for the demo, benchmarks and tests."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sage.data import boards, masks
from sage.data.formats.coco_panoptic import segments_image
from sage.data.shapes import Scene, draw_scene
from sage.files import write_json

NAMES = ("circle", "square", "triangle")
CATEGORIES = [{"id": key, "name": name, "isthing": 1} for key, name in enumerate(NAMES, 1)]

Kinds = Callable[[np.random.Generator, int], Sequence[str]]


def write_instances(root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
    def annotate(scene: Scene, key: int, split: str, name: str) -> list[dict]:
        return [{"image_id": key, **_shape(scene, number)} for number in range(len(scene.kinds))]

    _write_coco(
        root, "instances", _scenes(train, val, size, _several(crowded)), annotate, CATEGORIES
    )


def write_keypoints(root: Path, train: int, val: int, size: int) -> None:
    def annotate(scene: Scene, key: int, split: str, name: str) -> list[dict]:
        corners = scene.outlines[-1]
        shown = ((corners >= 0) & (corners < size)).all(1)
        points = np.column_stack([corners, 2 * shown]).ravel().tolist()
        return [{"image_id": key, **_shape(scene, 1), "keypoints": points}]

    pose = {"keypoints": ["tip", "right_foot", "left_foot"], "skeleton": [[1, 2], [2, 3], [3, 1]]}
    category = CATEGORIES[2] | pose | {"sigmas": [0.1] * 3}
    scenes = _scenes(train, val, size, lambda rng, key: ["circle", "triangle"])
    _write_coco(root, "keypoints", scenes, annotate, [category])


def write_panoptic(root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
    def annotate(scene: Scene, key: int, split: str, name: str) -> list[dict]:
        ids = scene.owner.astype(int) * 300 + 1
        _save(segments_image(ids), root / "annotations" / f"panoptic_{split}" / name)
        segments = [{"id": 1, "category_id": 4, "bbox": [0, 0, size, size]}]
        for number in range(len(scene.kinds)):
            shape = _shape(scene, number) | {"id": (number + 1) * 300 + 1}
            segments.append(
                {field: shape[field] for field in ("id", "category_id", "bbox", "area")}
            )
        return [{"image_id": key, "file_name": name, "segments_info": segments}]

    categories = [*CATEGORIES, {"id": 4, "name": "background", "isthing": 0}]
    _write_coco(
        root, "panoptic", _scenes(train, val, size, _several(crowded)), annotate, categories
    )


def write_semantic(root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
    for split, _, name, scene in _scenes(train, val, size, _several(crowded)):
        values = np.array([0, *(NAMES.index(kind) + 1 for kind in scene.kinds)], np.uint8)
        _save(Image.fromarray(scene.picture), root / "images" / split / name)
        _save(Image.fromarray(values[scene.owner]), root / "masks" / split / name)
    (root / "classes.txt").write_text("\n".join(["background", *NAMES]))


def write_salient(root: Path, train: int, val: int, size: int) -> None:
    for split, _, name, scene in _scenes(
        train, val, size, lambda rng, key: rng.choice(NAMES, 2).tolist()
    ):
        _save(Image.fromarray(scene.picture), root / "images" / split / name)
        _save(Image.fromarray((scene.owner > 0) * np.uint8(255)), root / "masks" / split / name)


def write_boards(root: Path, train: int, val: int, size: int) -> None:
    for split, _, name, rng in _numbered(train, val):
        for folder, array in zip(("images", "masks"), boards.draw_board(rng, size), strict=True):
            _save(Image.fromarray(array), root / folder / split / name)
    (root / "classes.txt").write_text("\n".join(boards.NAMES))


def write_rotated(root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
    for split, _, name, scene in _scenes(train, val, size, _several(crowded, ("bar", "square"))):
        _save(Image.fromarray(scene.picture), root / split / "images" / name)
        shapes = zip(scene.outlines, scene.kinds, strict=True)
        lines = [
            f"{' '.join(map(str, corners.ravel() + 0.5))} {kind} 0\n" for corners, kind in shapes
        ]
        (root / split / "labelTxt").mkdir(exist_ok=True)
        (root / split / "labelTxt" / name).with_suffix(".txt").write_text("".join(lines))


def write_classes(root: Path, train: int, val: int, size: int) -> None:
    for split, _, name, scene in _scenes(train, val, size, lambda rng, key: [NAMES[key % 3]]):
        _save(Image.fromarray(scene.picture), root / split / scene.kinds[0] / name)


def _several(crowded: bool, names: Sequence[str] = NAMES) -> Kinds:
    """Two to six shapes or, `crowded`, 7.5 on average, which is about as many as in COCO."""
    fewest, most = (1, 14) if crowded else (2, 6)
    return lambda rng, key: rng.choice(names, rng.integers(fewest, most + 1)).tolist()


def _scenes(train: int, val: int, size: int, kinds: Kinds) -> Iterator[tuple[str, int, str, Scene]]:
    """Each image's split, id, file name and scene."""
    for split, key, name, rng in _numbered(train, val):
        yield split, key, name, draw_scene(rng, size, kinds(rng, key))


def _numbered(train: int, val: int) -> Iterator[tuple[str, int, str, np.random.Generator]]:
    for seed, (split, count) in enumerate({"train": train, "val": val}.items()):
        for key in range(1, count + 1):
            yield split, key, f"{split}_{key:05}.png", np.random.default_rng([seed, key])


def _shape(scene: Scene, number: int) -> dict:
    (rle,) = masks.encode(np.ascontiguousarray(number + 1 == scene.owner.T)[None])
    box, area = masks.box_and_area(rle, scene.owner.shape[::-1])
    category = NAMES.index(scene.kinds[number]) + 1
    return {"category_id": category, "segmentation": rle, "bbox": box, "area": area, "iscrowd": 0}


def _write_coco(
    root: Path, word: str, scenes: Iterator, annotate: Callable, categories: list
) -> None:
    files: dict[str, dict] = defaultdict(lambda: {"images": [], "annotations": []})
    for split, key, name, scene in scenes:
        _save(Image.fromarray(scene.picture), root / split / name)
        height, width = scene.owner.shape
        files[split]["images"].append(
            {"id": key, "file_name": name, "width": width, "height": height}
        )
        files[split]["annotations"] += annotate(scene, key, split, name)
    for split, content in files.items():
        for number, annotation in enumerate(content["annotations"], 1):
            annotation["id"] = number
        path = root / "annotations" / f"{word}_{split}.json"
        write_json(path, content | {"categories": categories}, indent=None)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)
