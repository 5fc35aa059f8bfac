"""Draws a call from torch's samples for an op, gives its tensors placements, and judges the result."""

import functools
import random
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from scripts.sweep.judge import Outcome, RealRank, describe

# A plain run is no standard for these: they leave memory as it is, or speak of storage. item() reads the local tensor
# on purpose.
_INCOMPARABLE = ("empty", "as_strided", "resize", "sparse", "jiterator", "item")
# Of these, only the shapes and the dtypes are compared.
_RANDOM = (
    *("bernoulli", "cauchy", "dropout", "exponential", "fractional", "geometric", "lowrank", "multinomial", "normal"),
    *("rand", "rrelu", "uniform"),
)
# An op is sampled in the first of these that it takes.
_DTYPES = (torch.float64, torch.float32, torch.int64, torch.complex128)
OPS = {
    op.full_name: op for op in op_db if not any(word in op.full_name.replace("getitem", "") for word in _INCOMPARABLE)
}


class Case(NamedTuple):
    """The lanes are those of `scripts.op_db`."""

    op: str
    number: int
    mesh: tuple[int, ...]
    seed: int = 0
    compiled: bool = False
    lane: str = "values"

    def judge(self, ranks: RealRank) -> Outcome:
        rng = random.Random(f"{self.op} {self.number} {self.mesh} {self.seed} {self.lane}")
        mesh = _without_last_rank(ranks.mesh) if self.lane == "outside" else ranks.mesh
        torch.manual_seed(self.seed)
        samples = self._samples()
        if not samples:
            return Outcome("skipped", "no sample has a tensor to shard")
        sample, op = rng.choice(samples), OPS[self.op]
        in_place = op.inplace_variant is not None and not sample.broadcasts_input and rng.random() < 0.25
        in_place &= self.lane != "errors"
        call = (sample.input, *sample.args), sample.kwargs
        with_gradients = [
            isinstance(leaf, torch.Tensor) and leaf.requires_grad and not in_place for leaf in tree_leaves(call)
        ]

        def function(*args: Any, **kwargs: Any) -> Any:
            return (op.inplace_variant(*args, **kwargs), args[0])[1] if in_place else op.op(*args, **kwargs)

        with torch.inference_mode(self.lane == "inference"):
            plain = tree_map_only(torch.Tensor, _fresh, call)
            placed = tree_map_only(torch.Tensor, lambda tensor: _place(_fresh(tensor), mesh, rng), call)
            label = "in place " * in_place + _describe_tensors(placed)
            if self.lane == "errors":
                return _judge_refusal(function, plain, placed, label)
            try:
                want = _run(function, plain, with_gradients).values
            except Exception as error:
                return Outcome("skipped", describe(error))
            if self.compiled:
                torch._dynamo.reset()
            try:
                got = _run(
                    torch.compile(function, backend="aot_eager") if self.compiled else function, placed, with_gradients
                )
            except Exception as error:
                return Outcome("error", f"{describe(error)} ({label})")
        if mesh.get_coordinate() is not None and not self._are_same(got.values, want, sample):
            return Outcome("wrong", label)
        return Outcome("right", label, got.placements, got.collectives)

    def _samples(self) -> list[Any]:
        op = OPS[self.op]
        dtypes = [dtype for dtype in _DTYPES if dtype in op.supported_dtypes("cpu")]
        if self.lane == "errors":
            drawn = [invalid.sample_input for invalid in op.error_inputs("cpu")] if op.error_inputs_func else []
        elif dtypes:
            differentiable = op.supports_autograd and dtypes[0] != torch.int64 and self.lane == "values"
            drawn = list(op.sample_inputs("cpu", dtypes[0], requires_grad=differentiable))
        else:
            drawn = []
        return list(filter(_has_elements, drawn))

    def _are_same(self, got: list[Any], want: list[Any], sample: Any) -> bool:
        has_dropout = sample.kwargs.get("dropout_p") or ("multi_head_attention" in self.op and sample.args[9])
        if has_dropout or any(word in self.op.replace("normalize", "") for word in _RANDOM):
            got, want = (tree_map_only(torch.Tensor, torch.zeros_like, values) for values in (got, want))
        try:
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, equal_nan=True)
        except AssertionError:
            return False
        return True


def _judge_refusal(function: Any, plain: Any, placed: Any, label: str) -> Outcome:
    if not _raises(function, plain):
        return Outcome("skipped", "the error was one of memory layout, which the copies lack")
    before = _count_collectives()
    if not _raises(function, placed):
        return Outcome("accepted", label)
    return Outcome("right", label.replace("P(", "pending("), "an error", _count_collectives() - before)


def _raises(function: Any, call: Any) -> bool:
    try:
        function(*call[0], **call[1])
    except Exception:
        return True
    return False


@functools.cache
def _without_last_rank(mesh: DeviceMesh) -> DeviceMesh:
    return DeviceMesh(mesh.device_type, list(range(mesh.size() - 1)))


def _count_collectives() -> int:
    return sum(group._get_sequence_number_for_group() for group in dist.distributed_c10d._world.pg_map)


def _describe_tensors(tree: Any) -> str:
    dtensors = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, DTensor)]
    return " ".join(f"{list(tensor.shape)}{''.join(map(_name_of, tensor.placements))}" for tensor in dtensors)


def _name_of(placement: Placement) -> str:
    """Torch's own name for a masked Partial holds an address."""
    return f"P({placement.reduce_op})" if placement.is_partial() else str(placement)


def _has_elements(sample: Any) -> bool:
    leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    is_dense = all(tensor.layout == torch.strided and tensor.is_cpu for tensor in tensors)
    return is_dense and not sample.kwargs.get("sparse") and any(tensor.ndim and tensor.numel() for tensor in tensors)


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
        if placement.is_partial() and mesh.get_coordinate() is not None:
            # Terms of unlike sign, whose sum has no rounding error.
            local = local * {0: -1, 1: 2}.get(mesh.get_local_rank(mesh_dim), 0)
    sizes = {"shape": tensor.shape, "stride": tensor.stride()} if tensor.ndim else {}
    return DTensor.from_local(local, mesh, placements, **sizes).detach()


class _Run(NamedTuple):
    # The results, the gradients of a weighted sum of them, and then the inputs, of which the op may write to any.
    values: list[Any]
    placements: str
    collectives: int


def _run(function: Any, call: Any, with_gradients: list[bool]) -> _Run:
    def gathered(values: Any) -> list[Any]:
        return tree_leaves(tree_map_only(DTensor, DTensor.full_tensor, values))

    inputs = [leaf.requires_grad_() for leaf, wanted in zip(tree_leaves(call), with_gradients) if wanted]
    before = _count_collectives()
    results, gradients = function(*call[0], **call[1]), ()
    values = gathered(results)
    tracked = [value for value in values if isinstance(value, torch.Tensor) and value.requires_grad]
    if tracked := [value for value in tracked if value.is_floating_point()]:
        weights = [torch.linspace(-1, 2, value.numel(), dtype=value.dtype).view(value.shape) for value in tracked]
        gradients = torch.autograd.grad(tracked, inputs, weights, allow_unused=True)
        values += gathered(gradients)
    collectives = _count_collectives() - before
    values += [value for value in gathered(call) if isinstance(value, torch.Tensor)]
    return _Run(values, _describe_tensors((results, gradients)), collectives)
