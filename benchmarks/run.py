"""Every general recipe through every interface, and then the peers, on the device that is here.

    python benchmarks/run.py [--recipes NAME ...] [--no-peers] [--json FILE]

Data is generated and weights are random, so nothing is downloaded. The peers need the `dev` extra
and `transformers`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CPU = {"small": ("tiny", 128, 8, 20), "large": ("s", 384, 2, 6)}
ACCELERATOR = {"small": ("s", 384, 8, 100), "large": ("b", 1024, 2, 100)}
"""The model, the image size, the batch and the steps."""
COLUMNS = {
    "start_s": "Start-up, s",
    "step_ms": "Step, ms",
    "data_wait": "Data wait, %",
    "busy": "Busy, %",
    "matmul_share": "Matmul rate, %",
    "memory_gib": "Peak GiB",
    "network": "Network",
    "test": "`sage test`",
    "predict": "`sage predict`",
    "api": "API",
}


def measure(folder: Path, recipe: str, model: str, size: int, batch: int, steps: int) -> dict:
    """In a process of its own. The last four figures are images a second, from a loaded model."""
    import statistics

    import sage
    from sage.cli import main
    from sage.engine import progress

    firsts, log = [], progress.ProgressHook.after_report
    progress.ProgressHook.after_report = lambda *a, **k: (firsts.append(time.time()), log(*a, **k))
    options = f"--model {model} --size {size} --batch {batch} --steps {steps} --weights none"
    places = ["--data", str(folder / "data"), "--work-dir", str(folder / "run")]
    runtime = ["--cfg-options", "runtime.log_every=1", "runtime.evaluations=1"]
    runtime.append(f"runtime.profile_step={steps}")
    assert main(["train", recipe, *options.split(), *places, *runtime]) == 0
    rows = map(json.loads, (folder / "run/history.jsonl").read_text().splitlines())
    rows = [row for row in rows if "step_seconds" in row and steps // 3 < row["step"] < steps]
    result = {
        "first_step_at": firsts[0],
        "step_ms": 1000 * statistics.median(row["step_seconds"] for row in rows),
        "data_wait": 100 * statistics.mean(row["data_wait"] for row in rows),
        "memory_gib": rows[-1]["memory_gib"],
    }

    from sage.engine import bench
    from sage.engine.recipe import load_recipe
    from sage.tasks import get_task

    path, task = folder / "run/last.safetensors", get_task(recipe)
    loaded = sage.load(path)
    work = bench.step_work(load_recipe(str(folder / "run/config.json")), loaded.predictor.device)
    rate = bench.matmul_rate(loaded.predictor.device)
    result["matmul_share"] = 100 * work / (result["step_ms"] / 1000) / rate
    if kernels := bench.kernels_in(folder / "run/trace.json"):
        result["busy"] = 100 * kernels["kernel_ms"] / result["step_ms"]
    return result | prediction_rates(loaded, task, folder, main)


def prediction_rates(loaded, task, folder: Path, main) -> dict:
    from peers import seconds

    import sage
    from sage.data.batch import Example, collate
    from sage.data.images import read_image

    predictor, path = loaded.predictor, str(loaded.path)
    samples = list(task.read(folder / "data", loaded.net.spec.classes).splits["val"])
    views = [task.views(predictor.model.spec.image, s, s.size) for s in samples]
    example = Example(samples[0], views[0][0], views[0][0].image(read_image(samples[0])))
    batch, count = collate([example] * predictor.batch), len(samples)
    each = seconds(lambda: (predictor.network(batch), predictor.device.synchronize()), 2)
    rates = {"network": count * predictor.batch / each / sum(map(len, views))}
    loading, photos = seconds(lambda: sage.load(path).predictor, 1), samples[0].path.parent
    if task.need == "classes":
        photos = photos.parent

    def command(*words: str) -> float:
        started = time.perf_counter()
        assert main(list(words)) == 0
        return count / (time.perf_counter() - started - loading)

    rates["test"] = command("test", path)
    if not task.refusal:
        rates["predict"] = command("predict", path, str(photos), "--out", str(folder / "found"))
        loaded.predict(samples[0].path)  # the first call imports the data sample's package
        started = time.perf_counter()
        loaded.predict(photos)
        rates["api"] = count / (time.perf_counter() - started)
    return rates


def run_recipe(recipe: str, case: tuple, images: int) -> dict:
    from sage.tasks import get_task

    with tempfile.TemporaryDirectory() as name:
        get_task(recipe).generate(Path(name, "data"), 4 * case[2], images, case[1], crowded=True)
        started = time.time()
        command = [sys.executable, __file__, "--child", json.dumps([name, recipe, *case])]
        child = subprocess.run(command, capture_output=True, text=True)
    if child.returncode:
        sys.exit(child.stderr)
    result = json.loads(child.stdout.splitlines()[-1])
    return result | {"start_s": result.pop("first_step_at") - started}


def run_peers(device) -> dict:
    """Each with SAGE's figure, the peer's, and how many times as fast SAGE is."""
    import peers

    from sage.engine.bench import bench
    from sage.engine.recipe import load_recipe

    side, repeats = (1024, 16) if device.asynchronous else (256, 2)
    ours = bench(load_recipe("sage_b_coco", {"image.size": side, "train.batch": 2}), repeats)
    step = {"sage": ours["step_ms"], "peer": peers.mask2former_step(device, side, 2, repeats)}
    with tempfile.TemporaryDirectory() as name:
        photos, scoring, maps = (peers.prepare(Path(name, kind), kind) for kind in peers.KINDS)
        jitter = peers.large_scale_jitter(*photos)
        return {
            f"A step of two {side} px images, ms: Mask2Former on Swin-B": step,
            "Large-scale jitter, ms an image: MMDetection": {
                k: 1000 / v for k, v in jitter.items()
            },
            "Box and mask AP of 1,000 images, s: pycocotools": peers.coco_scoring(*scoring),
            "Saliency scores of 200 maps, s: PySODMetrics": peers.saliency_scoring(*maps),
            f"Deformable attention at {side} px, ms: `grid_sample`": peers.deformable_attention(
                device, side
            ),
        }


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        folder, *case = json.loads(sys.argv[2])
        return print(json.dumps(measure(Path(folder), *case)))

    from sage.device import select_device
    from sage.tasks import TASKS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="*", choices=TASKS, default=[*TASKS])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--json", type=Path, help="write the figures here too")
    args, device, results = parser.parse_args(), select_device(), {}
    for title, case in (ACCELERATOR if device.asynchronous else CPU).items():
        print("\n{}: --model {} --size {} --batch {}".format(device, *case))
        print(f"\n| Recipe | {' | '.join(COLUMNS.values())} |\n|---|{'---|' * len(COLUMNS)}")
        images = 256 if device.asynchronous or title == "small" else 12
        for recipe in args.recipes:
            results[f"{recipe} {title}"] = row = run_recipe(recipe, case, images)
            cells = (f"{row[k]:.{int(row[k] < 100)}f}" if k in row else "" for k in COLUMNS)
            print(f"| `{recipe}` | {' | '.join(cells)} |", flush=True)
    if not args.no_peers:
        print("\n| Work, and the peer | SAGE | Peer | Ratio |\n|---|---|---|---|")
        for title, pair in run_peers(device).items():
            results[title], (ours, theirs) = pair, pair.values()
            print(f"| {title} | {ours:.4g} | {theirs:.4g} | {theirs / ours:.1f} |")
    if args.json:
        args.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
