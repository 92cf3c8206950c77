"""A training step under DeepSpeed's ZeRO, which shards the optimiser, gradients and weights."""

import logging
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.device import Device
from sage.engine.cluster.group import Group
from sage.engine.optimizer import parameter_groups
from sage.engine.phases import solve
from sage.engine.recipe import Recipe
from sage.engine.step import Report, Step, blocks_of
from sage.engine.updater import ema_rate
from sage.errors import SageError, first_line
from sage.models.model import Model


class ZeroStep(Step):
    """Weights stay float32 under autocast, as with DDP, so the two give the same run."""

    def __init__(
        self, model: Model, recipe: Recipe, device: Device, group: Group, steps: int
    ) -> None:
        super().__init__(model, recipe, device, group, steps)
        self.stage, self.moments = recipe.runtime.zero, recipe.optimizer.moments
        self.trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        # Copied now, since stage 3 shards these too, and they never change.
        self.frozen = {
            n: p.cpu().clone() for n, p in model.named_parameters() if not p.requires_grad
        }
        self.deepspeed = _import_deepspeed(device)
        groups = parameter_groups(model, recipe.optimizer)
        self.base_rates = [group["lr"] for group in groups]
        self.optimizer = recipe.optimizer.build(groups, device)
        root = _Loss(model, device)
        if self.stage == 3:
            self._hold_loose_weights(root)
        self.engine, self.zero, *_ = self.deepspeed.initialize(
            model=root, optimizer=self.optimizer, config=self._config()
        )
        self._make_state()

    @property
    def path(self) -> str:
        return f"ZeRO-{self.stage}, which runs eagerly"

    def _config(self) -> dict[str, Any]:
        return {
            # The losses arrive scaled, and `__call__` says where a step ends.
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": self.recipe.optimizer.clip or 0,  # left out, it would be 1
            "zero_allow_untested_optimizer": True,  # SGD
            "zero_optimization": {
                "stage": self.stage,
                "reduce_bucket_size": min(
                    sum(p.numel() for p in self.trained.values()), 50_000_000
                ),
            },
        }

    def _hold_loose_weights(self, root: nn.Module) -> None:
        """Keep the few weights outside blocks gathered for the whole pass.

        Left to itself, stage 3 follows each module's output tensors, and loses track of a weight
        that is used outside its module's `forward` or whose module returns a dataclass.
        """
        in_blocks = {
            parameter for block in blocks_of(self.model) for parameter in block.parameters()
        }
        for parameter in root.parameters():
            if parameter not in in_blocks:
                self.deepspeed.zero.register_external_parameter(root, parameter)

    def _make_state(self) -> None:
        """Made now, not at the first step, so that a checkpoint can be copied into it.

        The average is one more entry in the optimiser's state, and so is sharded like the rest.
        """
        zero = self.zero
        self.shards = (
            zero.fp32_partitioned_groups_flat
            if self.stage == 3
            else zero.single_partition_of_fp32_groups
        )
        for shard in self.shards:
            state = {key: torch.zeros_like(shard) for key in self.moments}
            state["step"] = shard.new_zeros(())
            if self.recipe.train.ema:
                state["average"] = shard.detach().clone()
            self.optimizer.state[shard] = state
        if self.stage < 3:
            zero._hp_optimizer_states_linked = False
            zero._lazy_init_hp_params_optimizer_state()

    def __call__(
        self, batches: Sequence[Batch], step: int, stop: bool = False
    ) -> Callable[[], Report]:
        progress = step / self.steps
        self.model.set_progress(progress)
        for group, rate in zip(self.optimizer.param_groups, self.base_rates, strict=True):
            group["lr"] = rate * self.recipe.schedule.factor(progress)
        buffers = {buffer: buffer.clone() for buffer in self.model.buffers()}
        totals, losses = self.totals(batches), []
        with self.group.collective():
            for batch in batches:
                self.engine.set_gradient_accumulation_boundary(batch is batches[-1])
                terms = self.engine(batch, totals)
                losses.append(torch.stack(list(terms.values())))
                # DeepSpeed averages over ranks, and the terms are already shares of the whole.
                self.engine.backward(losses[-1].sum() * self.group.size)
            self.model.head.settle(self.group.add_up)
            self.engine.step()

        skipped = bool(self.zero.overflow)
        if skipped:
            for buffer, before in buffers.items():
                buffer.copy_(before)
        elif decay := self.recipe.train.ema:
            for shard in self.shards:
                self.optimizer.state[shard]["average"].lerp_(shard.detach(), ema_rate(decay, step))
        sums = torch.cat([torch.stack(losses).detach().sum(0), totals.new_full((1,), stop)])
        self.group.add_up(sums)
        *values, stops = self.device.read(sums).tolist()
        norm = float(self.engine.get_global_grad_norm() or 0)
        return lambda: Report(dict(zip(terms, values, strict=True)), norm, skipped, stops > 0)

    def close(self) -> None:
        self.engine.destroy()

    def weights(self) -> dict[str, Tensor]:
        whole = self._gather("average" if self.recipe.train.ema else "weight")
        return self.model.state_dict() | self.frozen | whole

    def state(self) -> dict[str, Tensor]:
        count = self.optimizer.state[self.shards[0]]["step"]
        state = {f"step/{name}": count for name in self.trained}
        for key in (*self.moments, "weight") if self.recipe.train.ema else self.moments:
            state |= {f"{key}/{name}": tensor for name, tensor in self._gather(key).items()}
        return state

    def _gather(self, key: str) -> dict[str, Tensor]:
        """One tensor at a time, to the host, so that no device ever holds the whole."""
        utils, whole = self.deepspeed.utils, {}
        for name, parameter in self.trained.items():
            with self.group.collective():
                if key == "weight":
                    whole[name] = utils.safe_get_full_fp32_param(parameter).cpu()
                else:
                    whole[name] = utils.safe_get_full_optimizer_state(parameter, key).cpu()
        return whole

    def restore(self, weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        """The model was made with the saved weights, before it was sharded."""
        for name, parameter in self.trained.items():
            saved = {key: state[f"{key}/{name}"] for key in self.moments}
            if self.recipe.train.ema:
                saved["average"] = weights[name]
            for key, tensor in saved.items():
                self._scatter(parameter, key, tensor.to(self.device.torch))
        for shard in self.shards:
            self.optimizer.state[shard]["step"].copy_(state[f"step/{name}"])

    def _scatter(self, parameter: Tensor, key: str, whole: Tensor) -> None:
        utils, ranks = self.deepspeed.utils, self.group.size
        if self.stage < 3:
            return utils.safe_set_full_optimizer_state(parameter, whole, key)
        # Under stage 3 that call fails on a tensor that does not divide among the ranks.
        parts = F.pad(whole.flatten(), (0, -whole.numel() % ranks)).view(ranks, -1)
        utils.safe_set_local_optimizer_state(parameter, parts[self.group.rank], key)


class _Loss(nn.Module):
    """The three phases as one forward call, which is what DeepSpeed wraps."""

    def __init__(self, model: Model, device: Device) -> None:
        super().__init__()
        self.model, self.device = model, device

    def forward(self, host: Batch, totals: Tensor) -> dict[str, Tensor]:
        batch = host.to(self.device.torch)
        with self.device.autocast():
            state, request = self.model.begin(batch)
            solution = solve(self.model, self.device, request, host)
            if solution is not None:
                solution = solution.to(self.device.torch)
            return self.model.head.loss(state, solution, batch, totals)


def _import_deepspeed(device: Device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.kind  # it would take an NPU whenever torch-npu imports
    try:
        import deepspeed
    except ImportError as error:
        raise SageError(
            f"ZeRO needs DeepSpeed ({first_line(error)}). Install SAGE with its 'deepspeed' extra."
        ) from None
    # On a CPU this optional operator would be built at the start, which needs a compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    # It calls collectives that torch has renamed, and each rank would say so at every step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    return deepspeed
