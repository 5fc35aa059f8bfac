"""What a comparison reports."""

from typing import NamedTuple

# What is looked at in a step, in the order in which it happens.
PHASES = INITIAL, GRADIENT, UPDATE = "initial", "gradient", "update"
REPLICAS = "replicas"


class Difference(NamedTuple):
    step: int
    name: str
    # One of the phases, or REPLICAS.
    kind: str
    # The norm of the difference over the larger of the two norms. Infinite if just one side is finite.
    error: float
    detail: str
    # For replicas, the phase in which they differ. Otherwise the same as `kind`.
    phase: str
    # What the first must be multiplied by to give the second, if that is all the difference.
    factor: float | None


class NotCompared(NamedTuple):
    step: int | None
    name: str | None
    reason: str
    # Whether the runs can agree all the same, as with the steps before a run was resumed.
    is_expected: bool = False


class Result(NamedTuple):
    # Earliest first, and within a step a cause before what follows from it.
    differences: list[Difference]
    not_compared: list[NotCompared]
    # For each step that was compared, the names in the order of the model.
    compared: dict[int, list[str]]
    # For each step, those of the names that have a gradient above the level of rounding.
    with_gradient: dict[int, list[str]]
    tolerance: float
    # The largest error among the gradients that agree, which shows how much room the tolerance leaves.
    largest_error: float

    @property
    def agrees(self) -> bool:
        return not self.differences and all(entry.is_expected for entry in self.not_compared)
