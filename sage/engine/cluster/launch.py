"""Starts a node's share of a job, one process a device, through torchrun."""

import logging
import os
import shlex
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

import psutil
import torch
from torch.distributed import DistError, TCPStore
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from sage.cores import usable_cores
from sage.device import STOP_SIGNALS, Device
from sage.device.environment import LOOPBACK_ONLY
from sage.engine.cluster.nodes import Nodes
from sage.errors import SageError, Stopped, first_line

LOOPBACK = "127.0.0.1"
_LEAVING = timedelta(seconds=60)


def devices_per_node(devices: int, nodes: Nodes, kind: type[Device] | None) -> int:
    """`kind` is None when this machine is not the one that will run the job."""
    if devices < 1 or devices % nodes.count:
        raise SageError(
            f"{devices} devices cannot be shared equally among {nodes.count} nodes "
            f"(found from {nodes.source}). The device count is the total over all nodes."
        )
    wanted = devices // nodes.count
    if kind is not None and wanted > (present := kind.most_processes()):
        raise SageError(
            f"{devices} devices on {nodes.count} node(s) make {wanted} a node, but this one has "
            f"room for {present} on its {kind.kind}. Ask for fewer devices, or run the command on "
            "every node of a cluster job (outside a scheduler: --nodes, --node-rank, --master)."
        )
    return wanted


def describe(nodes: Nodes, per_node: int, words: Sequence[str]) -> str:
    """What each node runs."""
    lines = [f"{nodes.count} node(s) of {per_node} device(s), found from {nodes.source}"]
    for rank in range(nodes.count):
        arguments = _torchrun_arguments(replace(nodes, rank=rank), per_node, words)
        lines.append(f"node {rank}: {shlex.join(['torchrun', *arguments])}")
    return "\n".join(lines)


def launch(nodes: Nodes, per_node: int, words: Sequence[str]) -> None:
    """Run `python -m WORDS` on each of this node's devices, and wait for the job to end."""
    if nodes.needs_srun:
        shape = [f"--nodes={nodes.count}", f"--ntasks={nodes.count}", "--ntasks-per-node=1"]
        os.execvp("srun", ["srun", *shape, sys.executable, "-m", *words])
    os.environ.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // per_node, 1)))
    for number in STOP_SIGNALS:
        signal.signal(number, _pass_on)
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)

    try:
        # Off the main thread torchrun leaves signals to us. Its own handler would kill the
        # processes 30 s after a SIGTERM, which may be in the middle of their last save.
        with _meeting(nodes) as port, ThreadPoolExecutor(1) as thread:
            arguments = _torchrun_arguments(replace(nodes, port=port), per_node, words)
            thread.submit(torchrun.run, torchrun.parse_args(arguments)).result()
    except ChildFailedError as failure:
        raise _explain(failure) from None
    except DistError as error:
        raise SageError(
            f"The nodes could not meet at {nodes.master}:{nodes.port}: {first_line(error)}"
        ) from None


def _torchrun_arguments(nodes: Nodes, per_node: int, words: Sequence[str]) -> list[str]:
    return [
        f"--nnodes={nodes.count}",
        f"--node-rank={nodes.rank}",
        f"--nproc-per-node={per_node}",
        f"--master-addr={nodes.master or LOOPBACK}",
        f"--master-port={nodes.port}",
        *("-m", *words),
    ]


@contextmanager
def _meeting(nodes: Nodes) -> Iterator[int]:
    """The port of the job's store, which node 0 keeps open until the others have left.

    torchrun's closes when node 0 passes the last barrier, and a node that is a moment behind
    then ends a good run with a network error.
    """
    connect = partial(TCPStore, nodes.master or LOOPBACK, nodes.port, timeout=_LEAVING)
    if nodes.count == 1:
        store = _private_store()
        yield store.port
    elif nodes.rank == 0:
        store = connect(is_master=True, multi_tenant=True)
        yield nodes.port
        with suppress(DistError):  # the run itself is complete
            store.wait([f"sage/left/{rank}" for rank in range(1, nodes.count)])
    else:
        yield nodes.port
        with suppress(DistError):
            connect().set(f"sage/left/{nodes.rank}", "")  # `set` awaits no reply


def _private_store() -> TCPStore:
    """torchrun's own store listens on every interface, but it shares one that is there first."""
    for name in LOOPBACK_ONLY:
        os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    # In older releases, such as 2.7, only the legacy store takes a socket that is already open.
    libuv = torch.__version__ >= "2.14"
    return TCPStore(
        LOOPBACK,
        port,
        is_master=True,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
        use_libuv=libuv,
    )


def _pass_on(number: int, frame: object) -> None:
    ranks = psutil.Process().children()
    if not ranks:  # still waiting for the other nodes, so there is nothing to save
        os._exit(Stopped.status)
    for rank in ranks:
        with suppress(psutil.NoSuchProcess):
            # Unlike SIGUSR1 or SIGINT, this is also what ends a rank that is still starting.
            rank.send_signal(signal.SIGTERM)


def _explain(failure: ChildFailedError) -> SageError:
    codes = {rank: process.exitcode for rank, process in failure.failures.items()}
    # torchrun ends the other ranks with SIGTERM once one has failed.
    causes = [rank for rank, code in codes.items() if code not in (Stopped.status, -signal.SIGTERM)]
    if not causes:
        return Stopped("The job was stopped. Repeat the command to go on.")
    rank = min(causes, key=lambda rank: (codes[rank] > 0, rank))
    code, where = codes[rank], f"Rank {rank} on {socket.gethostname()}"
    if code > 0:
        return SageError(f"{where} failed, with the message above.")
    hint = ", perhaps for want of host memory" if code == -signal.SIGKILL else ""
    return SageError(f"{where} was killed by {signal.Signals(-code).name}{hint}.")
