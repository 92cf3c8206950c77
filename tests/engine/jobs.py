"""Real `sage` processes for the tests of clusters and faults."""

import os
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sage.models.file import read_model

ROOT = Path(__file__).parents[2]


def training(data, work, *settings, steps=6):
    """The options of a small run."""
    options = f"instance --model tiny --size 64 --batch 4 --steps {steps} --device cpu".split()
    fixed = ["train.ema=0.9", "runtime.precision=fp32", "runtime.log_every=1"]
    return [*options, "--data", data, "--work-dir", work, "--cfg-options", *fixed, *settings]


def free_port():
    """Below the range that the system hands out, so it is still free when a job has started."""
    for port in random.SystemRandom().sample(range(10000, 30000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Job:
    """A command in the background. Leaving the block kills whatever is left of it."""

    def __init__(self, log, command, env=None, cwd=ROOT):
        self.log = Path(log)
        base = {"OMP_NUM_THREADS": "1", "PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
        env = os.environ | base | {"GLOO_SOCKET_IFNAME": "lo"} | (env or {})
        env = {name: str(value) for name, value in env.items() if value is not None}
        with self.log.open("w") as file:
            words = [str(word) for word in command]
            self.process = psutil.Popen(
                words, stdout=file, stderr=subprocess.STDOUT, env=env, cwd=cwd
            )
        self.family = [self.process]

    @classmethod
    def train(cls, log, options, devices=1, **more):
        recipe, *rest = options
        return cls(log, [ROOT / "tools/dist_train.sh", recipe, devices, *rest], **more)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.signal_all(9)

    @property
    def output(self):
        return self.log.read_text()

    def members(self):
        with suppress(psutil.NoSuchProcess):
            self.family += [
                p for p in self.process.children(recursive=True) if p not in self.family
            ]
        return [process for process in self.family if is_alive(process)]

    def rank(self, number):
        return next(p for p in self.process.children() if p.environ()["RANK"] == str(number))

    def signal_all(self, number):
        for process in self.members():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def wait_until(self, condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.002)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output)

    def finish(self, status=0):
        assert self.process.wait(600) == status, self.output
        return self.output


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def final_state(work):
    header, tensors = read_model(max(work.glob("checkpoints/step_*")), training=True)
    return header["position"], tensors
