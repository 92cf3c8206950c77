"""The process that has the stand-in device. Nothing here may import torch before SAGE does."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path


def start():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=prepare)


def prepare():
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.path.insert(0, str(Path(__file__).with_name("packages")))
    # Loader workers would inherit "spawn" from this process, and take seconds each to start.
    multiprocessing.set_start_method("fork", force=True)
    import_module("sage.device").Npu.count()
