"""How much of the network's rate the commands keep, on photos of mixed sizes.

    python benchmarks/real_images.py MODEL LABELS.json IMAGES [--count N]

The COCO-labelled images are repeated up to the count. Use a trained model: the masks of a random
one are noise, which is far slower to encode.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from itertools import cycle
from pathlib import Path

from peers import seconds

import sage
from sage.cli import main as command
from sage.data.batch import Example, collate
from sage.data.images import read_image


def repeat(labels: Path, images: Path, count: int, root: Path) -> None:
    content, objects = json.loads(labels.read_text()), defaultdict(list)
    for entry in content["annotations"]:
        objects[entry["image_id"]].append(entry)
    (root / "val").mkdir(parents=True)
    copies, entries = [], []
    for key, image in zip(range(1, count + 1), cycle(content["images"])):
        shutil.copy(images / image["file_name"], root / f"val/{key}.jpg")
        copies.append(image | {"id": key, "file_name": f"{key}.jpg"})
        entries += [entry | {"image_id": key} for entry in objects[image["id"]]]
    entries = [entry | {"id": number} for number, entry in enumerate(entries, 1)]
    content |= {"images": copies, "annotations": entries}
    (root / "val/_annotations.coco.json").write_text(json.dumps(content))


def network_seconds(predictor, root: Path) -> float:
    """For every image at its own canvas, in full batches that are ready on the host."""
    spec, task, device = predictor.model.spec, predictor.task, predictor.device
    samples, counts, total = {}, Counter(), 0.0
    for sample in task.read(root, spec.classes).splits["val"]:
        (view,) = task.views(spec.image, sample, sample.size)
        samples[view.canvas] = sample, view
        counts[view.canvas] += 1
    for canvas, (sample, view) in samples.items():
        batch = collate([Example(sample, view, view.image(read_image(sample)))] * predictor.batch)
        batch = batch.pin_memory() if device.asynchronous else batch
        each = seconds(lambda: (predictor.network(batch), device.synchronize()), 1)  # noqa: B023
        total += each * counts[canvas] / predictor.batch
    print(f"{len(counts)} canvases")
    return total


def measure(model: Path, root: Path, count: int) -> dict[str, float]:
    """Images a second. The commands' times are less that of loading the model."""
    predictor = sage.load(model).predictor
    rates = {"network": count / network_seconds(predictor, root)}
    loading = seconds(lambda: sage.load(model).predictor, 1)
    for words in (["test", "--data", root], ["predict", root / "val", "--out", f"{root}_found"]):
        started = time.perf_counter()
        assert command([words[0], str(model), *map(str, words[1:])]) == 0
        rates[f"sage {words[0]}"] = count / (time.perf_counter() - started - loading)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "labels", "images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        repeat(args.labels, args.images, args.count, root := Path(folder, "data"))
        rates = measure(args.model, root, args.count)
    for name, rate in rates.items():
        print(f"{name}: {rate:.1f} images/s, {rate / rates['network']:.0%}")


if __name__ == "__main__":
    main()
