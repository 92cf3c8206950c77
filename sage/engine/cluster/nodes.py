"""Where this node stands in its job, as the scheduler tells it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sage.errors import SageError

DEFAULT_PORT = 29500


@dataclass(frozen=True)
class Nodes:
    source: str = "this machine"
    count: int = 1
    rank: int | None = None
    master: str | None = None  # the first node's address
    port: int = DEFAULT_PORT
    needs_srun: bool = False  # a Slurm batch script, which runs on the first node alone


def find_nodes(
    env: Mapping[str, str],
    count: int | None = None,
    rank: int | None = None,
    master: str | None = None,
) -> Nodes:
    """The scheduler's account, with explicit options going before it. `master` is HOST[:PORT]."""
    try:
        nodes = _modelarts(env) or _ascend_job(env) or _torchrun(env) or _slurm(env) or Nodes()
        if count is not None:
            nodes = replace(nodes, source="the options", count=count)
        if rank is not None:
            nodes = replace(nodes, rank=rank, needs_srun=False)
        if master is not None:
            host, port = _split_address(master)
            nodes = replace(nodes, master=host, port=port or nodes.port)
    except KeyError as error:
        raise SageError(f"The scheduler's variables are incomplete: {error} is not set.") from None
    except ValueError as error:
        raise SageError(f"A scheduler's variable or a node option is wrong: {error}") from None

    if nodes.count == 1:
        return Nodes(nodes.source, rank=0)
    if nodes.rank is None or not nodes.master:
        raise SageError(f"A job on {nodes.count} nodes needs --node-rank and --master HOST:PORT.")
    if not 0 <= nodes.rank < nodes.count:
        raise SageError(f"Node {nodes.rank} is not one of {nodes.count} nodes, counted from 0.")
    return nodes


def _modelarts(env: Mapping[str, str]) -> Nodes | None:
    if "MA_NUM_HOSTS" not in env:
        return None
    if (count := int(env["MA_NUM_HOSTS"])) == 1:
        return Nodes("ModelArts")
    master, port = env["VC_WORKER_HOSTS"].split(",")[0], int(env.get("MASTER_PORT", DEFAULT_PORT))
    return Nodes("ModelArts", count, int(env["VC_TASK_INDEX"]), master, port)


def _ascend_job(env: Mapping[str, str]) -> Nodes | None:
    """Its WORLD_SIZE counts devices, but its RANK counts nodes."""
    if "LOCAL_WORLD_SIZE" not in env:
        return None
    count = int(env["WORLD_SIZE"]) // max(int(env["LOCAL_WORLD_SIZE"]), 1)
    return Nodes("AscendJob", count, int(env["RANK"]), env["MASTER_ADDR"], int(env["MASTER_PORT"]))


def _torchrun(env: Mapping[str, str]) -> Nodes | None:
    def value(name: str) -> str | None:
        return env.get(f"PET_{name}", env.get(name))

    if (count := value("NNODES")) is None:
        return None
    rank, port = value("NODE_RANK"), int(value("MASTER_PORT") or DEFAULT_PORT)
    source = "torchrun's variables"
    return Nodes(source, int(count), int(rank) if rank else None, value("MASTER_ADDR"), port)


def _slurm(env: Mapping[str, str]) -> Nodes | None:
    if "SLURM_JOB_NUM_NODES" not in env:
        return None
    if int(env.get("SLURM_LOCALID", 0)):
        raise SageError("SAGE starts each node's processes itself: use --ntasks-per-node=1.")
    # Slurm numbers its batch and interactive steps from just under 2**32.
    in_step = int(env.get("SLURM_STEP_ID", 2**32)) < 2**31
    scope = "STEP" if in_step and "SLURM_STEP_NUM_NODES" in env else "JOB"
    count = int(env[f"SLURM_{scope}_NUM_NODES"])
    if count == 1:
        return Nodes("Slurm")
    master = env.get("MASTER_ADDR") or first_host(env[f"SLURM_{scope}_NODELIST"])
    port = int(env.get("MASTER_PORT", 20000 + int(env.get("SLURM_JOB_ID", 0)) % 10000))
    rank = int(env.get("SLURM_NODEID", 0))
    return Nodes("Slurm", count, rank, master, port, needs_srun=not in_step and rank == 0)


def first_host(hosts: str) -> str:
    """The first of a Slurm list: "gpu[03-05,09],big1" gives "gpu03"."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]


def _split_address(address: str) -> tuple[str, int | None]:
    host, colon, port = address.rpartition(":")
    return (host.strip("[]"), int(port)) if colon else (address, None)
