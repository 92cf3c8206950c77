"""The processes of one job. Alone, a process is a group of one, whose collectives do nothing."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

from sage.device import Device, select_device
from sage.engine.cluster.watchdog import Watchdog, follow_launcher
from sage.errors import SageError, first_line

T = TypeVar("T")

STUCK_AFTER = 900.0


def launched() -> bool:
    """Whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


class Group:
    def __init__(self, rank: int = 0, size: int = 1, connected: bool = False) -> None:
        self.rank, self.size, self.connected = rank, size, connected
        self.on_this_node = int(os.environ["LOCAL_WORLD_SIZE"]) if launched() else size
        self.watchdog: Watchdog | None = None
        self.hosts: Any = None  # a gloo group, so that Python objects never touch the device
        self.shared_error: Exception | None = None  # the last one that all ranks raised

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This rank's part of any list of work."""
        return slice(self.rank, None, self.size)

    def progress(self) -> None:
        """Long work between collectives calls this, to show that it is not stuck."""
        if self.watchdog is not None:
            self.watchdog.progress()

    def stop_watching(self) -> None:
        if self.watchdog is not None:
            self.watchdog.stop()
            self.watchdog = None

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """For work that shows no progress and may be slow, such as a download."""
        if (watchdog := self.watchdog) is not None:
            watchdog.patient = True
        try:
            yield
        finally:
            if watchdog is not None:
                watchdog.patient = False

    def add_up(self, tensor: Tensor) -> None:
        """Sum a device tensor over the ranks, in place."""
        if self.connected:
            with self.collective():
                dist.all_reduce(tensor)

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.connected else ():
            if tensor.is_floating_point():  # the others are counters and flags, equal everywhere
                with self.collective():
                    dist.broadcast(tensor.detach(), 0)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.connected:
            with self.collective():
                dist.all_gather_object(values, value, self.hosts)
        return values

    def gather_on_main(self, value: T) -> list[T]:
        values = [value] * self.size if self.is_main else None
        if self.connected:
            with self.collective():
                dist.gather_object(value, values, 0, self.hosts)
        return values or []

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on any rank, with an error for the user, it fails so on all."""
        failure = None
        try:
            yield
        except (SageError, OSError) as error:
            failure = error
        first = next((error for error in self.gather(failure) if error is not None), None)
        if first is not None:
            if self.rank % self.on_this_node:  # once a node is enough
                logging.getLogger("sage").setLevel(logging.CRITICAL)
            self.shared_error = first
            raise first

    def on_main(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0 alone, and give every rank its result or its error."""
        result = None
        with self.together():
            result = work() if self.is_main else None
        return self.gather(result)[0]  # type: ignore[return-value]

    @contextmanager
    def collective(self) -> Iterator[None]:
        if self.watchdog is not None:
            self.watchdog.progress(collective=True)
        try:
            yield
        except RuntimeError as error:
            if self.watchdog is None or (gone := self.watchdog.who_is_gone()) is None:
                raise
            raise SageError(f"{gone} Repeat the command to resume.") from error


@contextmanager
def joined(
    kind: str, precision: str = "auto", stuck_after: float = STUCK_AFTER
) -> Iterator[tuple[Device, Group]]:
    """This process's device and group."""
    if not launched():
        yield select_device(kind, precision), Group()
        return
    follow_launcher()
    device = select_device(kind, precision, int(os.environ["LOCAL_RANK"]))
    group = Group(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), connected=True)
    # The watchdog should speak first, and HCCL wants more than its own 1,836 s.
    timeout = timedelta(seconds=max(2 * stuck_after, 2400))
    try:
        dist.init_process_group(device.collectives, timeout=timeout)
        group.hosts = dist.new_group(backend="gloo", timeout=timeout)
    except RuntimeError as error:
        raise SageError(
            f"Rank {group.rank} could not join the job: {first_line(error)}\n"
            "If the nodes have several networks, name the right one in GLOO_SOCKET_IFNAME."
        ) from None
    group.watchdog = Watchdog(group.rank, group.size, stuck_after)
    try:
        yield device, group
    except BaseException as error:
        if error is group.shared_error:
            _leave(group)
        raise
    else:
        _leave(group)
    finally:
        group.stop_watching()


def _leave(group: Group) -> None:
    """Every rank must call this."""
    group.stop_watching()
    group.gather(None)  # node 0 holds the store, so it must not leave first
    # Gloo's threads end with the last reference. One that is still letting go of that gather's
    # tensors when Python shuts down aborts the process.
    group.hosts = None
    dist.destroy_process_group()
