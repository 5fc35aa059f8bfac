"""What a drawn program is, and what it computes on plain tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str
    placements: tuple[str, ...]  # as source text, such as "Shard(0)"


@dataclass(frozen=True)
class Step:
    """`x = expression`, where the expression may read `x` and, if there is an operand, `y`."""

    expression: str
    operand: Input | None = None


@dataclass(frozen=True)
class Program:
    seed: int  # of the values
    mesh: tuple[int, ...]
    flattened: bool  # whether mesh._flatten() has been called, which lets torch merge collectives
    mode: str  # "forward", "backward", "inference" or "compiled"
    start: Input
    steps: tuple[Step, ...]

    @property
    def inputs(self) -> list[Input]:
        return [self.start, *(step.operand for step in self.steps if step.operand)]

    @property
    def writes(self) -> bool:
        return any(after_write.__name__ in step.expression for step in self.steps)

    @property
    def has_half_precision(self) -> bool:
        return "float16" in str(self)

    def __str__(self) -> str:
        def make(tensor: Input) -> str:
            return f"dtensor({list(tensor.shape)}, torch.{tensor.dtype}, [{', '.join(tensor.placements)}])"

        lines = [f"# mesh {self.mesh}{', flattened' if self.flattened else ''}; {self.mode}", f"x = {make(self.start)}"]
        for step in self.steps:
            if step.operand:
                lines.append(f"y = {make(step.operand)}")
            lines.append(f"x = {step.expression}")
        return "\n".join(lines)


def redistribute(tensor: torch.Tensor, placements: Sequence[Placement]) -> torch.Tensor:
    return tensor.redistribute(placements=placements) if isinstance(tensor, DTensor) else tensor


def after_write(tensor: torch.Tensor, write: Callable[[torch.Tensor], object]) -> torch.Tensor:
    base = tensor.clone()
    write(base)
    return base


_NAMES = {
    "torch": torch,
    "F": torch.nn.functional,
    "norm": torch.linalg.vector_norm,
    "inf": torch.inf,
    "redistribute": redistribute,
    "after_write": after_write,
    **{kind.__name__: kind for kind in (Partial, Replicate, Shard, _StridedShard)},
}


def evaluate(expression: str, **tensors: torch.Tensor | None) -> Any:
    """The value of source text that this package drew. Programs are kept as text so that they print as they run."""
    return eval(expression, {**_NAMES, **tensors})


def random_values(shape: Sequence[int], dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, generator=generator) * 2
    if dtype == torch.bool:
        return torch.rand(shape, generator=generator) < 0.4
    return torch.randint(-5, 6, shape, dtype=dtype, generator=generator)


def run_steps(
    program: Program, inputs: Sequence[torch.Tensor], after_step: Callable[[torch.Tensor], torch.Tensor] = lambda x: x
) -> torch.Tensor:
    functions = [evaluate(f"lambda x, y: {step.expression}") for step in program.steps]

    def run(x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        operands = list(rest)
        for step, function in zip(program.steps, functions):
            x = after_step(function(x, operands.pop(0) if step.operand else None))
        return x

    if program.mode == "compiled" and isinstance(inputs[0], DTensor):
        torch._dynamo.reset()
        return torch.compile(run, backend="aot_eager")(*inputs)
    return run(*inputs)
