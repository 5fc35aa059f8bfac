"""Runs one program on DTensors and on plain tensors, and compares the two."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, distribute_tensor
from torch.distributed.tensor._op_schema import OpSchema
from torch.utils._python_dispatch import _disable_current_modes

from scripts.sweep.program import Input, Program, evaluate, random_values, run_steps

REDUCE = {"sum": torch.sum, "avg": torch.mean, "max": torch.amax, "min": torch.amin, "product": torch.prod}
TOLERANCE = 1e-3
NUDGE = 1e-6  # some rounding errors of float32
HALF_NUDGE = 2e-2  # and of bfloat16


class Outcome(NamedTuple):
    """`verdict` is "right", "wrong" (with no error), "error", or "skipped" (the plain result is no standard)."""

    verdict: str
    detail: str = ""
    # Of a right case, where they are recorded: the placements of its results and gradients, and its collectives.
    placements: str = ""
    collectives: int = 0


class RealRank:
    """This process is one rank of a real process group."""

    def __init__(self, mesh: DeviceMesh) -> None:
        self.mesh = mesh

    def running(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def own(self, by_rank: Sequence[torch.Tensor]) -> torch.Tensor:
        return _fresh(by_rank[self.mesh.get_rank()])

    def copies(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        return [tensor]


class SimulatedRanks(RealRank):
    """This process plays every rank, through LocalTensorMode."""

    def __init__(self, mesh: DeviceMesh) -> None:
        super().__init__(mesh)
        # Shape inference gives every rank the same answer. Run once for each, it takes a third of the sweep's time.
        propagator = DTensor._op_dispatcher.sharding_propagator
        infer = propagator._propagate_tensor_meta_non_cached

        def infer_once(op_schema: OpSchema) -> object:
            with _disable_current_modes():
                return infer(op_schema)

        vars(propagator)[infer.__name__] = infer_once

    def running(self) -> contextlib.AbstractContextManager[object]:
        from torch.distributed._local_tensor import LocalTensorMode  # torch 2.9 has none

        return LocalTensorMode(self.mesh.size())

    def own(self, by_rank: Sequence[torch.Tensor]) -> torch.Tensor:
        from torch.distributed._local_tensor import LocalTensor

        return LocalTensor(dict(enumerate(map(_fresh, by_rank))))

    def copies(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        return list(tensor._local_tensors.values())


def _fresh(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def judge(program: Program, ranks: RealRank, keep_caches: bool = False) -> Outcome:
    if not keep_caches:
        _forget_earlier_programs()
    generator = torch.Generator().manual_seed(program.seed)
    wholes, shares = zip(*(_draw_shares(tensor, program.mesh, generator) for tensor in program.inputs))
    try:
        want = _run_plain(program, wholes)
    except (RuntimeError, IndexError, TypeError) as error:  # shrinking makes such programs, and so does backward
        return Outcome("skipped", describe(error))
    if not all(tensor.isfinite().all() for tensor in want.values()):
        return Outcome("skipped", "not finite")

    try:
        got = _run_distributed(program, ranks, shares, _cotangent(program, want["value"]))
    except Exception as error:
        return Outcome("error", describe(error))

    for name in want:
        for copy in got.get(name, [None]):
            if difference := _difference(program, copy, want[name]):
                return Outcome("skipped" if _is_unstable(program, wholes, want) else "wrong", f"{name}: {difference}")
    return Outcome("right")


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _draw_shares(
    tensor: Input, mesh: tuple[int, ...], generator: torch.Generator
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The whole tensor, and each rank's term of its pending reductions, not yet sharded."""
    placements = [evaluate(placement) for placement in tensor.placements]
    counts = [size if isinstance(placement, Partial) else 1 for size, placement in zip(mesh, placements)]
    terms = whole = random_values((*counts, *tensor.shape), getattr(torch, tensor.dtype), generator)
    for placement in placements:
        whole = REDUCE[placement.reduce_op](whole, 0).to(terms.dtype) if isinstance(placement, Partial) else whole[0]

    terms = terms.expand(*mesh, *tensor.shape)
    return whole, [terms[coordinate] for coordinate in itertools.product(*map(range, mesh))]


def _cotangent(program: Program, result: torch.Tensor) -> torch.Tensor:
    return random_values(result.shape, result.dtype, torch.Generator().manual_seed(program.seed + 1))


def _results(
    program: Program,
    inputs: Sequence[torch.Tensor],
    cotangent: Callable[[torch.Tensor], torch.Tensor],
    after_step: Callable[[torch.Tensor], torch.Tensor] = lambda x: x,
) -> Iterator[tuple[str, torch.Tensor]]:
    leaves = [x.requires_grad_() for x in inputs if program.mode == "backward" and x.is_floating_point()]
    result = run_steps(program, inputs, after_step)
    result = result.full_tensor() if isinstance(result, DTensor) else result
    yield "value", result.detach()
    if result.requires_grad:
        gradients = torch.autograd.grad(result, leaves, cotangent(result), allow_unused=True)
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                yield f"gradient {index}", gradient.full_tensor() if isinstance(gradient, DTensor) else gradient


def _run_plain(program: Program, wholes: Sequence[torch.Tensor], nudge: float = 0.0) -> dict[str, torch.Tensor]:
    def nudged(x: torch.Tensor) -> torch.Tensor:
        if not (nudge and x.is_floating_point()):
            return x
        x = torch.where(x.isfinite(), x, nudge * math.inf)  # a step that leaves the real numbers has no right answer
        return x * (1 + nudge * torch.linspace(1, 2, x.numel(), dtype=x.dtype).view(x.shape))

    inputs = [whole.clone() for whole in wholes]
    return dict(_results(program, inputs, lambda result: _cotangent(program, result), nudged))


def _is_unstable(program: Program, wholes: Sequence[torch.Tensor], want: dict[str, torch.Tensor]) -> bool:
    """Whether rounding errors alone change the plain result, as when a mean of exactly 2 is cast to an integer."""
    size = HALF_NUDGE if program.has_half_precision else NUDGE
    nudged_runs = (_run_plain(program, wholes, nudge) for nudge in (size, -size))
    return any(_difference(program, run[name], want[name]) for run in nudged_runs for name in want)


def _run_distributed(
    program: Program, ranks: RealRank, shares: Sequence[Sequence[torch.Tensor]], cotangent: torch.Tensor
) -> dict[str, list[torch.Tensor]]:
    with torch.inference_mode(program.mode == "inference"):
        local_inputs = [ranks.own(by_rank) for by_rank in shares]
        local_cotangent = ranks.own([cotangent] * math.prod(program.mesh))
        with ranks.running():
            inputs = [_distribute(tensor, local, ranks.mesh) for tensor, local in zip(program.inputs, local_inputs)]
            return {name: ranks.copies(tensor) for name, tensor in _results(program, inputs, lambda _: local_cotangent)}


def _forget_earlier_programs() -> None:
    """Torch's cache keys leave some arguments out, so with its caches kept a verdict can depend on earlier programs."""
    DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache.cache_clear()
    if hasattr(torch._C, "_clear_DTensor_sharding_propagator_cache"):
        torch._C._clear_DTensor_sharding_propagator_cache()


def _distribute(tensor: Input, term: torch.Tensor, mesh: DeviceMesh) -> DTensor:
    placements = [evaluate(placement) for placement in tensor.placements]
    layout = [Replicate() if isinstance(placement, Partial) else placement for placement in placements]
    local = distribute_tensor(term, mesh, layout, src_data_rank=None)._local_tensor
    stride = torch._prims_common.make_contiguous_strides_for(tensor.shape)
    return DTensor.from_local(local, mesh, placements, shape=torch.Size(tensor.shape), stride=stride)


def _difference(program: Program, got: torch.Tensor | None, want: torch.Tensor) -> str:
    if got is None:
        return "missing"
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype} {list(got.shape)} instead of {want.dtype} {list(want.shape)}"
    if want.is_floating_point() and program.has_half_precision and want.numel():
        # Terms are rounded before they cancel, so the error goes by the largest number and not by each one's own size.
        same = torch.allclose(got, want, rtol=0, atol=5 * HALF_NUDGE * (1 + float(want.abs().max())))
    elif want.is_floating_point():
        same = torch.allclose(got, want, rtol=TOLERANCE, atol=TOLERANCE)
    else:
        same = torch.equal(got, want)
    return "" if same else "other values"
