"""The options that spread a command over several devices."""

import argparse
import os


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "several devices",
        "Nodes are found from Slurm, ModelArts, AscendJob or torchrun's variables.",
    )
    group.add_argument("--devices", type=int, metavar="N", help="the total over all nodes")
    group.add_argument("--nodes", type=int, metavar="N", help="without a scheduler: how many")
    group.add_argument("--node-rank", type=int, metavar="N", help="this node's number, from 0")
    group.add_argument("--master", metavar="HOST:PORT", help="node 0's address")
    group.add_argument("--dry-run", action="store_true", help="print what each node would run")


def hand_over(args: argparse.Namespace, device: str, always: bool = False) -> bool:
    """Run this command in a process for each device, if that is asked for. Says whether it did.

    `always` launches even a single process.
    """
    from sage.device import find_kind
    from sage.engine.cluster import launch
    from sage.engine.cluster.group import launched
    from sage.engine.cluster.nodes import Nodes, find_nodes

    if launched():
        return False
    devices = args.devices if args.devices is not None else args.nodes
    nodes = Nodes(rank=0)
    if devices is not None:
        nodes = find_nodes(os.environ, args.nodes, args.node_rank, args.master)
    elsewhere = nodes.count > 1 and (args.dry_run or nodes.needs_srun)
    kind = None if elsewhere else find_kind(device)
    per_node = launch.devices_per_node(1 if devices is None else devices, nodes, kind)
    words = ["sage", *(word for word in args.words if word != "--dry-run")]
    if args.dry_run:
        print(launch.describe(nodes, per_node, words))
    elif nodes.count * per_node > 1 or always:
        launch.launch(nodes, per_node, words)
    else:
        return False
    return True
