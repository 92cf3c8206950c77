"""Ends a job in which a rank has died or hangs, and says which rank it is.

Collectives only wait, and their time-outs name nobody. So a thread in each rank keeps a note in
the job's store, and reads the others' notes once its own rank has been idle for long.
"""

import json
import logging
import os
import socket
import threading
import time
from datetime import timedelta
from typing import Any

from torch.distributed import DistError, TCPStore

from sage.errors import some

logger = logging.getLogger(__name__)

DEAD_AFTER = 120.0
"""Seconds without a note. Parsing a huge label file can hold a thread up for tens of them."""


class Watchdog:
    def __init__(self, rank: int, size: int, stuck_after: float) -> None:
        self.rank, self.size, self.stuck_after = rank, size, stuck_after
        self.dead_after = min(DEAD_AFTER, stuck_after)
        self.interval = min(self.dead_after / 10, 2)
        self.address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self.store = TCPStore(*self.address, timeout=timedelta(seconds=self.dead_after))
        self.collectives, self.progressed = 0, time.monotonic()
        self.patient = False
        self._seen: dict[int, tuple[Any, float]] = {}
        self._stop = threading.Event()
        self._write_note()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def progress(self, collective: bool = False) -> None:
        self.collectives += collective
        self.progressed = time.monotonic()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def who_is_gone(self) -> str | None:
        """After a collective has failed: the ranks that write no more notes."""
        try:
            before = self._notes()
            time.sleep(2.5 * self.interval)
            after = self._notes()
        except DistError:
            return self._store_is_gone()
        gone = [rank for rank in after if after[rank] == before[rank]]
        return f"{_name(gone, after)} died." if gone else None

    def _watch(self) -> None:
        while not self._stop.wait(self.interval):
            try:
                self._write_note()
                verdict = self._verdict()
            except DistError:
                verdict = self._store_is_gone()
            if verdict is not None:
                logger.error(f"{verdict} Ending the job; repeat the command to resume it.")
                os._exit(1)  # the main thread is inside a collective, where nothing reaches it

    def _verdict(self) -> str | None:
        now = time.monotonic()
        if now - self.progressed < self.dead_after / 4:
            return None
        notes = self._notes()
        for rank, note in notes.items():  # timed by our own clock, since nodes' clocks differ
            if rank not in self._seen or self._seen[rank][0] != note:
                self._seen[rank] = note, now
        if dead := [r for r, (_, since) in self._seen.items() if now - since > self.dead_after]:
            return f"{_name(dead, notes)} gave no sign of life for {self.dead_after:.0f} s."
        if all(note["idle"] > self.stuck_after for note in notes.values()):
            least = min(note["collectives"] for note in notes.values())
            behind = [rank for rank, note in notes.items() if note["collectives"] == least]
            return f"{_name(behind, notes)} made no progress for {self.stuck_after:.0f} s."
        return None

    def _write_note(self) -> None:
        if self.patient:
            self.progress()
        idle = time.monotonic() - self.progressed
        note = {"host": socket.gethostname(), "collectives": self.collectives, "idle": idle}
        self.store.set(f"sage/{self.rank}", json.dumps(note))

    def _notes(self) -> dict[int, Any]:
        notes = self.store.multi_get([f"sage/{rank}" for rank in range(self.size)])
        return dict(enumerate(map(json.loads, notes)))

    def _store_is_gone(self) -> str:
        return f"Node 0 ({self.address[0]}), which runs rank 0, has ended or cannot be reached."


def _name(ranks: list[int], notes: dict[int, Any]) -> str:
    return some([f"Rank {rank} on {notes[rank]['host']}" for rank in ranks], limit=8)


def follow_launcher() -> None:
    """End when the launcher does. An orphan would go on training and hold the work directory."""
    launcher = os.getppid()

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
