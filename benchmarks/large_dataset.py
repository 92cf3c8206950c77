"""Time `sage data` on a generated set of COCO's size: first cold, then from its index.

python benchmarks/large_dataset.py FOLDER [TIMES]
"""

import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES, POLYGONS, CORNERS = 118_000, 860_000, 24  # a COCO polygon has about as many corners


def write_split(root: Path, split: str, images: int, polygons: int) -> None:
    """Blank photos, each a file of its own, since only their starts and ends are read."""
    (root / split).mkdir(parents=True)
    rng, photo = np.random.default_rng(images), io.BytesIO()
    Image.new("L", (640, 480), len(split)).save(photo, "JPEG", quality=len(split), optimize=True)
    for key in range(images):
        (root / split / f"{key:012}.jpg").write_bytes(photo.getvalue())
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    with (root / f"instances_{split}.json").open("w") as file:
        listed = [
            {"id": key, "file_name": f"{key:012}.jpg", "width": 640, "height": 480}
            for key in range(images)
        ]
        categories = [{"id": key, "name": f"class {key}"} for key in range(80)]
        file.write(
            json.dumps({"images": listed, "categories": categories})[:-1] + ', "annotations": ['
        )
        ring = np.column_stack([np.cos(angles), np.sin(angles)])
        shapes = []
        for x, y, radius in rng.uniform([100, 100, 5], [540, 380, 90], (5003, 3)).round(2):
            outline = (radius * ring + [x, y]).round(2).ravel().tolist()
            box = [round(v, 2) for v in (x - radius, y - radius, 2 * radius, 2 * radius)]
            shape = {"segmentation": [outline], "bbox": box, "area": round(3.1 * radius**2, 2)}
            shapes.append(json.dumps(shape)[:-1])
        for key, image in enumerate(rng.integers(images, size=polygons).tolist()):
            file.write(", " if key else "")
            file.write(f'{shapes[key % len(shapes)]}, "iscrowd": 0, "id": {key}, ')
            file.write(f'"image_id": {image}, "category_id": {key % 80}}}')
        file.write("]}")


def main(root: Path, times: int) -> None:
    if not root.exists():
        write_split(root, "train", times * IMAGES, times * POLYGONS)
        write_split(root, "val", 5000, 36_000)
    os.utime(root / "instances_val.json")  # so that an earlier index is not used
    for title in ("first", "second"):
        started = time.perf_counter()
        command = [sys.executable, "-m", "sage", "data", root, "--json"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        print(f"{title}: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1)
