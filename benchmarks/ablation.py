"""The SAGE paper's ablations, as means and deviations over seeds.

    python benchmarks/ablation.py DATA WORK_DIR [--tables modules schedules vfl] [--size PX] ...

Each run is the `instance` recipe with the paper's VFL start, scored at its last step. The same
command again reuses the runs that are finished.
"""

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np

import sage

BACKBONE, LOSS = "model.backbone.", "model.head.loss."
SCHEDULE, VFL_START = BACKBONE + "annealing.schedule", LOSS + "vfl_start"

MODULES = {  # what switches each off, in the order in which they are added
    "saliency": {BACKBONE + name: False for name in ("saliency", "gate", "film", "laplacian")}
    | {"model.head.saliency_init": False},
    "layer and detail fusion": {BACKBONE + "aggregation": False, BACKBONE + "detail_blocks": 0},
    "annealing": {SCHEDULE: "none"},
    "VFL and consistency": {LOSS + "vfl": False, LOSS + "consistency": 0},
}
TABLES = {
    "modules": {
        title: {key: value for off in [*MODULES.values()][added:] for key, value in off.items()}
        for added, title in enumerate(["plain adapter", *(f"+ {name}" for name in MODULES)])
    },
    "schedules": {"cosine": {}}
    | {name: {SCHEDULE: name} for name in ("none", "linear", "two_stage")},
    "vfl": {
        f"{annealing}, VFL from {start}": schedule | blend
        for annealing, schedule in {"annealed": {}, "not annealed": {SCHEDULE: "none"}}.items()
        for start, blend in {
            "halfway": {},
            "the start": {VFL_START: 0, LOSS + "vfl_ramp": 0},
        }.items()
    },
}


def scores(args: argparse.Namespace, changes: dict, seed: int) -> list[float]:
    """Rows with the same settings share their runs."""
    name = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()[:8]
    work, common = args.work / f"{name}_{seed}", {VFL_START: 0.5, "runtime.evaluations": 1}
    common |= {"runtime.checkpoint_every": args.steps, "runtime.keep_checkpoints": 1}
    sizes = {name: getattr(args, name) for name in ("model", "size", "batch", "steps")}
    sage.train(
        "instance", args.data, work_dir=work, seed=seed, cfg_options=common | changes, **sizes
    )
    metrics = json.loads((work / "metrics.json").read_text())
    return [100 * metrics["box_ap"], 100 * metrics["mask_ap"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--model", default="s")
    for name, default in {"size": 384, "batch": 8, "steps": 400, "seeds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    for table in args.tables:
        print(f"\n| {table} | Box AP | Mask AP |\n|---|---|---|")
        for title, changes in TABLES[table].items():
            runs = np.array([scores(args, changes, seed) for seed in range(args.seeds)])
            cells = (f"{c.mean():.1f} ± {c.std(ddof=args.seeds > 1):.1f}" for c in runs.T)
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
