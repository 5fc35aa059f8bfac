"""Draws programs. Program `number` of a seed is the same on every run, stock or patched."""

import math
import random
from typing import TypeVar

import torch

from scripts.sweep.program import Input, Program, Step, evaluate
from scripts.sweep.vocabulary import FAMILY_WEIGHTS, MATMULS

Choice = TypeVar("Choice")

MESH_WEIGHTS = {(2,): 4, (3,): 4, (2, 2): 6, (3, 2): 5, (2, 1): 1}
SIZE_WEIGHTS = {0: 1, 1: 3, 2: 4, 3: 4, 4: 8, 5: 4, 6: 8, 7: 3, 12: 6}
DTYPE_WEIGHTS = {"float32": 6, "float64": 6, "bfloat16": 1, "float16": 1, "int64": 3, "int32": 1, "bool": 1}
MODE_WEIGHTS = {"forward": 36, "backward": 50, "inference": 13, "compiled": 1}
# Each group may share a placement list.
FLOAT_REDUCTIONS = (("sum",), ("sum",), ("avg",), ("sum", "avg"), ("max",), ("min",), ("product",))
INTEGER_REDUCTIONS = (("sum",), ("sum",), ("max",), ("min",), ("product",))
BOOL_REDUCTIONS = (("max",), ("min",))


def draw_program(seed: int, number: int) -> Program:
    rng = random.Random(f"{seed}/{number}")
    mode = _weighted(rng, MODE_WEIGHTS)
    mesh = (2,) if mode == "compiled" else _weighted(rng, MESH_WEIGHTS)  # every rank compiles for itself
    shape = tuple(_weighted(rng, SIZE_WEIGHTS) for _ in range(rng.choice((1, 2, 2, 2, 3))))
    start = _draw_input(rng, mesh, shape, _weighted(rng, DTYPE_WEIGHTS))
    x, steps = _example(start), []
    for _ in range(rng.choice((1, 2, 2, 3, 3))):
        step, x = _draw_valid_step(rng, mesh, x)
        steps.append(step)
    flattened = len(mesh) > 1 and rng.random() < 0.3
    return Program(rng.getrandbits(32), mesh, flattened, mode, start, tuple(steps))


def _weighted(rng: random.Random, weights: dict[Choice, int]) -> Choice:
    return rng.choices(list(weights), list(weights.values()))[0]


def _example(tensor: Input) -> torch.Tensor:
    return torch.ones(tensor.shape, dtype=getattr(torch, tensor.dtype))


def _draw_input(rng: random.Random, mesh: tuple[int, ...], shape: tuple[int, ...], dtype: str) -> Input:
    groups = FLOAT_REDUCTIONS if "float" in dtype else BOOL_REDUCTIONS if dtype == "bool" else INTEGER_REDUCTIONS
    return Input(shape, dtype, _draw_placements(rng, mesh, len(shape), rng.choice(groups)))


def _draw_placements(
    rng: random.Random, mesh: tuple[int, ...], ndim: int, reductions: tuple[str, ...] = ()
) -> tuple[str, ...]:
    if ndim and len(mesh) == 2 and rng.random() < 0.08:  # what FSDP over tensor parallelism makes
        dim = rng.randrange(ndim)
        return (f"_StridedShard({dim}, split_factor={mesh[1]})", f"Shard({dim})")

    def draw() -> str:
        weights = {"Replicate()": 3}
        if reductions:
            weights[f"Partial({rng.choice(reductions)!r})"] = 5
        if ndim:
            weights[f"Shard({rng.randrange(ndim)})"] = 8
            weights[f"_StridedShard({rng.randrange(ndim)}, split_factor={rng.choice((2, 3))})"] = 1
        return _weighted(rng, weights)

    return tuple(draw() for _ in mesh)


def _draw_valid_step(rng: random.Random, mesh: tuple[int, ...], x: torch.Tensor) -> tuple[Step, torch.Tensor]:
    """A step that plain torch accepts for `x`, and its result."""
    while True:
        step = _draw_step(rng, mesh, x)
        try:
            return step, evaluate(step.expression, x=x, y=step.operand and _example(step.operand))
        except (RuntimeError, IndexError, TypeError):
            continue


def _draw_step(rng: random.Random, mesh: tuple[int, ...], x: torch.Tensor) -> Step:
    family = _weighted(rng, FAMILY_WEIGHTS)
    template = rng.choice(family)
    dims = range(-x.ndim, x.ndim) or range(1)
    reduced = rng.choice(dims) if x.ndim < 2 or rng.random() < 0.8 else sorted(rng.sample(range(x.ndim), 2))
    expression = template.format(
        dim=rng.choice(dims),
        other_dim=rng.choice(dims),
        reduced=f"{reduced}{rng.choice(('', '', ', keepdim=True'))}",
        order=rng.choice((2, 2, 2, 1, 3, 0, -1, "inf", "-inf")),
        scalar=rng.choice((2, -3, 1.5, -0.5)),
        dtype=rng.choice(list(DTYPE_WEIGHTS)),
        shape=_draw_factors(rng, x.numel()),
        placements=", ".join(_draw_placements(rng, mesh, x.ndim)),
    )
    if "y" not in compile(expression, "<step>", "eval").co_names:
        return Step(expression)
    if family is MATMULS:
        shape = (*x.shape[-1:], _weighted(rng, SIZE_WEIGHTS))
    else:
        shape = tuple(x.shape[rng.choice((0, 0, 0, 1)) :])  # now and then, broadcast
    dtype = str(x.dtype).removeprefix("torch.") if rng.random() < 0.7 else _weighted(rng, DTYPE_WEIGHTS)
    return Step(expression, _draw_input(rng, mesh, shape, dtype))


def _draw_factors(rng: random.Random, product: int) -> list[int]:
    factors: list[int] = []
    for _ in range(rng.randrange(3)):
        rest = product // math.prod(factors)
        factors.append(rng.choice([n for n in range(1, rest + 1) if rest % n == 0] or [1]))
    return [*factors, product // math.prod(factors)]
