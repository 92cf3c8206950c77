"""One small scene, written as each labelling tool writes it, without SAGE's own code."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 80, 60
OBJECTS = [("cat", [10, 10, 40, 10, 25, 30]), ("big dog", [50, 20, 70, 20, 70, 50, 60, 55, 50, 50])]
NAMES = ["cat", "big dog"]
IMAGES = {"train": "a é 猫.JPG", "val": "b.png"}


def box(points):
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.effect_noise((WIDTH, HEIGHT), 50).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))


def stem(name):
    return name.rpartition(".")[0]


def coco_content(file_name):
    annotations = [
        {"id": 0, "image_id": 0, "category_id": key, "segmentation": [points], "iscrowd": 0}
        | {"bbox": [(b := box(points))[0], b[1], b[2] - b[0], b[3] - b[1]]}
        for key, (_, points) in enumerate(OBJECTS)
    ]
    return {
        "images": [{"id": 0, "file_name": file_name, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": key, "name": name} for key, name in enumerate(NAMES)],
        "annotations": annotations,
    }


def roboflow_coco(root, split, name):
    folder = root / "export" / split.replace("val", "valid")
    put(folder / name, None)
    put(folder / "_annotations.coco.json", coco_content(name))


def cvat_coco(root, split, name):
    subset = {"train": "Train", "val": "Validation"}[split]
    put(root / "images" / subset / name, None)
    put(root / f"annotations/instances_{subset}.json", coco_content(name))


def label_studio(root, split, name):
    put(root / split / "images" / name, None)
    put(root / split / "result.json", coco_content(f"..\\..\\media\\upload\\4\\{name}"))


def _yolo_rows():
    rows = (
        [key, *(np.reshape(p, (-1, 2)) / [WIDTH, HEIGHT]).flat]
        for key, (_, p) in enumerate(OBJECTS)
    )
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def yolo(root, split, name):
    put(root / "images" / split / name, None)
    put(root / "labels" / split / f"{stem(name)}.txt", _yolo_rows())
    text = "path: /elsewhere\ntrain: images/train\nval: images/val\ntest:\nnames:\n"
    put(root / "data.yaml", text + "  0: cat\n  1: big dog\n")


def roboflow_yolo(root, split, name):
    folder = {"train": "first", "val": "second"}[split]
    put(root / folder / "images" / name, None)
    put(root / folder / "labels" / f"{stem(name)}.txt", _yolo_rows())
    put(root / "README.dataset.txt", "1 2 3 is how it goes")
    put(root / "data.yaml", f"train: ../first/images\nval: ../second/images\nnc: 2\nnames: {NAMES}")


def darknet(root, split, name):
    put(root / "obj_data" / name, None)
    put(root / "obj_data" / f"{stem(name)}.txt", _yolo_rows())
    put(root / f"{split}.txt", f"data/obj_data/{name}\n")
    put(root / "obj.names", "cat\nbig dog\n")


def voc(root, split, name):
    def tags(names, values):
        return "".join(f"<{n}>{v}</{n}>\n" for n, v in zip(names, values, strict=False))

    sides, numbered = (
        ("xmin", "ymin", "xmax", "ymax"),
        [f"{a}{k}" for k in range(1, 9) for a in "xy"],
    )
    objects = "".join(
        f"<object><part><name>head</name><bndbox>{tags(sides, [1, 1, 2, 2])}</bndbox></part>"
        f"<name>{label}</name><bndbox>{tags(sides, box(points))}</bndbox>"
        f"<polygon>{tags(numbered, points)}</polygon></object>"
        for label, points in OBJECTS
    )
    size = tags(("width", "height"), (WIDTH, HEIGHT))
    put(root / "JPEGImages" / name, None)
    put(
        root / f"Annotations/{stem(name)}.xml",
        f"<annotation><size>{size}</size>{objects}</annotation>",
    )
    put(root / f"ImageSets/Main/{split}.txt", stem(name) + "\n")


def labelme_content(shapes):
    shapes = [
        {"label": label, "points": np.reshape(points, (-1, 2)).tolist(), "shape_type": kind, **more}
        for label, kind, points, more in shapes
    ]
    return {
        "shapes": shapes,
        "imagePath": "..\\old.jpg",
        "imageWidth": WIDTH,
        "imageHeight": HEIGHT,
    }


def labelme(root, split, name):
    put(root / "annotated" / split / name, None)
    shapes = [(label, "polygon", points, {"group_id": None}) for label, points in OBJECTS]
    put(root / "annotated" / split / f"{stem(name)}.json", labelme_content(shapes))


def cvat_content(name, shapes, subset=""):
    image = f'<image name="{name}" subset="{subset}" width="{WIDTH}" height="{HEIGHT}">'
    return f"<annotations>\n<version>1.1</version>\n{image}\n{shapes}</image></annotations>"


def cvat(root, split, name):
    shapes = "".join(
        f'<polygon label="{label}" points="'
        + ";".join(f"{x},{y}" for x, y in np.reshape(points, (-1, 2)))
        + '"/>\n'
        for label, points in OBJECTS
    )
    put(root / "images" / split.title() / name, None)
    put(root / f"{stem(name)}.xml", cvat_content(name, shapes, split.title()))


WRITERS = (
    *(roboflow_coco, cvat_coco, label_studio, yolo, roboflow_yolo, darknet),
    *(voc, labelme, cvat),
)


def export(writer, root):
    for split, name in IMAGES.items():
        writer(root, split, name)
    return root
