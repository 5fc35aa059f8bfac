"""Draws a call from torch's samples for an op, gives its tensors placements, and judges the result."""

import random
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from scripts.sweep.judge import Outcome, RealRank, describe

# A plain run is no standard for these: they draw random numbers, leave memory as it is, or speak of storage. item()
# reads the local tensor on purpose.
_INCOMPARABLE = (
    *("bernoulli", "cauchy", "dropout", "exponential", "fractional", "geometric", "lowrank", "multinomial", "normal"),
    *("rand", "rrelu", "uniform", "empty", "as_strided", "resize", "sparse", "jiterator", "item"),
)
# An op is sampled in the first of these that it takes.
_DTYPES = (torch.float64, torch.float32, torch.int64, torch.complex128)
OPS = {
    op.full_name: op for op in op_db if not any(word in op.full_name.replace("getitem", "") for word in _INCOMPARABLE)
}


class Case(NamedTuple):
    op: str
    number: int
    mesh: tuple[int, ...]
    seed: int = 0
    compiled: bool = False

    def judge(self, ranks: RealRank) -> Outcome:
        rng, op = random.Random(str(self._replace(compiled=False))), OPS[self.op]
        dtypes = [each for each in _DTYPES if each in op.supported_dtypes("cpu")]
        torch.manual_seed(self.seed)
        differentiable = op.supports_autograd and dtypes[:1] != [torch.int64]
        drawn = op.sample_inputs("cpu", dtypes[0], requires_grad=differentiable) if dtypes else ()
        samples = [each for each in drawn if _has_elements(each)]
        if not samples:
            return Outcome("skipped", "no sample has a tensor to shard")
        sample = rng.choice(samples)
        in_place = op.inplace_variant is not None and not sample.broadcasts_input and rng.random() < 0.25
        call = (sample.input, *sample.args), sample.kwargs

        def function(*args: Any, **kwargs: Any) -> Any:
            return (op.inplace_variant(*args, **kwargs), args[0])[1] if in_place else op.op(*args, **kwargs)

        with_gradients = [
            isinstance(each, torch.Tensor) and each.requires_grad and not in_place for each in tree_leaves(call)
        ]
        try:
            want = _run(function, tree_map_only(torch.Tensor, _fresh, call), with_gradients)
        except Exception as error:
            return Outcome("skipped", describe(error))
        placed = tree_map_only(torch.Tensor, lambda tensor: _place(_fresh(tensor), ranks.mesh, rng), call)
        label = " ".join(
            f"{list(each.shape)}{list(each.placements)}" for each in tree_leaves(placed) if isinstance(each, DTensor)
        )
        label = f"in place {label}" if in_place else label
        if self.compiled:
            torch._dynamo.reset()
        try:
            got = _run(
                torch.compile(function, backend="aot_eager") if self.compiled else function, placed, with_gradients
            )
        except Exception as error:
            return Outcome("error", f"{describe(error)} ({label})")
        try:
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, equal_nan=True)
        except AssertionError:
            return Outcome("wrong", label)
        return Outcome("right")


def _has_elements(sample: Any) -> bool:
    tensors = [
        each for each in tree_leaves((sample.input, sample.args, sample.kwargs)) if isinstance(each, torch.Tensor)
    ]
    is_comparable = not any(map(sample.kwargs.get, ("dropout_p", "sparse")))
    is_comparable &= all(each.layout == torch.strided for each in tensors)
    return is_comparable and any(each.ndim and each.numel() for each in tensors)


def _fresh(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _draw_placements(tensor: torch.Tensor, mesh: DeviceMesh, rng: random.Random) -> list[Placement]:
    if not tensor.ndim or not tensor.numel():
        return [Replicate()] * mesh.ndim
    dim = rng.randrange(tensor.ndim)
    if mesh.ndim == 2 and rng.random() < 0.25:  # what FSDP over tensor parallelism makes
        return [_StridedShard(dim, split_factor=mesh.size(1)), Shard(dim)]
    choices = [Replicate(), Shard(0), Shard(dim), Shard(tensor.ndim - 1)]
    if tensor.is_floating_point() and tensor.isfinite().all():
        choices.append(Partial())
    return [rng.choice(choices) for _ in range(mesh.ndim)]


def _place(tensor: torch.Tensor, mesh: DeviceMesh, rng: random.Random) -> DTensor:
    placements = _draw_placements(tensor, mesh, rng)
    cuts = [Replicate() if placement.is_partial() else placement for placement in placements]
    local = distribute_tensor(tensor, mesh, cuts, src_data_rank=None).to_local()
    for mesh_dim, placement in enumerate(placements):
        if placement.is_partial():  # Terms of unlike sign, whose sum has no rounding error.
            local = local * {0: -1, 1: 2}.get(mesh.get_local_rank(mesh_dim), 0)
    sizes = {"shape": tensor.shape, "stride": tensor.stride()} if tensor.ndim else {}
    return DTensor.from_local(local, mesh, placements, **sizes).detach()


def _run(function: Any, call: Any, with_gradients: list[bool]) -> list[Any]:
    """The results, and then the gradients of a weighted sum of them."""

    def gathered(values: Any) -> list[Any]:
        return tree_leaves(tree_map_only(DTensor, DTensor.full_tensor, values))

    inputs = [each.requires_grad_() for each, wanted in zip(tree_leaves(call), with_gradients) if wanted]
    results = gathered(function(*call[0], **call[1]))
    tracked = [
        each for each in results if isinstance(each, torch.Tensor) and each.is_floating_point() and each.requires_grad
    ]
    if not tracked:
        return results
    weights = [torch.linspace(-1, 2, each.numel(), dtype=each.dtype).view(each.shape) for each in tracked]
    return results + gathered(torch.autograd.grad(tracked, inputs, weights, allow_unused=True))
