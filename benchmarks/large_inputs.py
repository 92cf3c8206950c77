"""Peak memory of `sage predict` on a 10,000 x 10,000 image, and on videos of two lengths.

python benchmarks/large_inputs.py work_dirs/demo/last.safetensors
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from sage.data.shapes import draw_scene

SIDE, GAP = 10_000, 250


def predict(model: str, source: Path, *options: str) -> list[dict]:
    out, started = source.with_suffix(""), time.perf_counter()
    command = [sys.executable, "-m", "sage", "predict", model, source, "--out", out, *options]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0
    print(
        f"{source.name}: {time.perf_counter() - started:.0f} s, {usage.ru_maxrss / 2**20:.2f} GiB"
    )
    return json.loads((out / "predictions.json").read_text())


def main(model: str, folder: Path) -> None:
    scene = np.full((SIDE, SIDE, 3), 30, np.uint8)
    for x, y in GAP // 2 + GAP * np.indices((SIDE // GAP,) * 2).reshape(2, -1).T:
        cv2.fillPoly(
            scene, [np.array([[x, y - 26], [x + 23, y + 14], [x - 23, y + 14]])], (40, 200, 250)
        )
    cv2.imwrite(str(folder / "scene.png"), scene)
    del scene
    found = [
        e
        for e in predict(model, folder / "scene.png", "--tile")
        if e["category_name"] == "triangle"
    ]
    cells = np.array([entry["bbox"][:2] for entry in found]) // GAP @ [SIDE // GAP, 1]
    counts = np.bincount(cells.astype(int), minlength=(SIDE // GAP) ** 2)
    print(
        f"Of {len(counts)} triangles, how many came out 0, 1, 2, ... times: {np.bincount(counts)}"
    )

    frame = cv2.resize(
        draw_scene(np.random.default_rng(0), 360, ["circle"] * 3).picture, (640, 360)
    )
    for frames in (200, 2000):
        path = folder / f"{frames}_frames.mp4"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 25, (640, 360))
        for number in range(frames):
            writer.write(np.roll(frame, number, 1))
        writer.release()
        predict(model, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], Path(name))
