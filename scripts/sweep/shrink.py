"""Cuts a failing program down to the part that makes it fail."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from scripts.sweep.program import Input, Program


def shrink(program: Program, fails: Callable[[Program], bool]) -> Program:
    """A program that still fails, and that no single simplification leaves failing."""
    while simpler := next(filter(fails, _simpler_programs(program)), None):
        program = simpler
    return program


def _simpler_programs(program: Program) -> Iterator[Program]:
    steps = program.steps
    for index in reversed(range(len(steps))):
        yield replace(program, steps=steps[:index] + steps[index + 1 :])
    if program.mode != "forward":
        yield replace(program, mode="forward")
    if program.flattened:
        yield replace(program, flattened=False)
    for start in _simpler_inputs(program.start):
        yield replace(program, start=start)
    for index, step in enumerate(steps):
        for operand in _simpler_inputs(step.operand) if step.operand else ():
            yield replace(program, steps=(*steps[:index], replace(step, operand=operand), *steps[index + 1 :]))


def _simpler_inputs(tensor: Input) -> Iterator[Input]:
    placements = tensor.placements
    for index, placement in enumerate(placements):
        if placement != "Replicate()":
            yield replace(tensor, placements=(*placements[:index], "Replicate()", *placements[index + 1 :]))
