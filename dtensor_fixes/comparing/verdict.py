"""Says whether two copies of a parameter agree in one step, from their sketches. Rounding must not count."""

import math
from typing import NamedTuple

import torch

from dtensor_fixes.comparing.precision import EPSILON
from dtensor_fixes.comparing.runs import Sketches

# By the coarsest format of either run. They are far above one rounding, because an error grows through the layers,
# and because a rounding can switch a ReLU on or off, which moves a gradient by about its square root.
TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "tf32": 0.04, "float16": 0.04, "bfloat16": 0.12}
# Nothing has been computed yet, so this is the same for every format.
INITIAL_TOLERANCE = 1e-4
# The sketches are stored in float32, one for each shard.
STORAGE_ERROR = 4 * EPSILON["float32"]
# The norm of an update that moves 64 elements to the next number, in units of that step.
_MANY_ROUNDINGS = 8


class Allowance(NamedTuple):
    """What may be put down to rounding, for one parameter."""

    # Relative to the tensor itself.
    initial: float
    gradient: float
    update: float
    # The norm of a gradient that would be zero but for rounding.
    gradient_noise: float
    # Of the parameter's dtype, to which each update is rounded.
    epsilon: float
    has_one_dtype: bool
    elements: int


class Mismatch(NamedTuple):
    error: float
    detail: str
    factor: float | None = None


class Pair(NamedTuple):
    first: Sketches
    second: Sketches
    # Where each is from, such as a folder or a rank.
    labels: tuple[str, str]
    allowance: Allowance

    def value_mismatch(self, tolerance: float) -> Mismatch | None:
        if relative_error(self.first.value, self.second.value) <= tolerance:
            return None
        return self._describe("the value", self.first.value, self.second.value)

    def gradient_mismatch(self) -> Mismatch | None:
        first, second = self.first.gradient, self.second.gradient
        if self.first.has_gradient != self.second.has_gradient:
            if max(norm(first), norm(second)) == 0:
                return None  # DDP and FSDP fill in zeros for a parameter that was not used.
            return Mismatch(1.0, f"the gradient is missing in {self.labels[self.first.has_gradient]}")
        if relative_error(first, second) <= self.allowance.gradient:
            return None
        mismatch = self._describe("the gradient", first, second)
        # Noise does not scale many elements alike, however small they are.
        is_scaled = mismatch.factor is not None and self.allowance.elements >= 32
        if norm(first - second) <= self.allowance.gradient_noise and not is_scaled:
            return None
        return mismatch

    def update_mismatch(self) -> Mismatch | None:
        first, second = self.first.update, self.second.update
        rounding = self.allowance.epsilon * max(norm(self.first.value), norm(self.second.value))
        if self._has_other_size_or_direction(rounding):
            rounding = 0.0
        if _is_close(first, second, self.allowance.update, rounding) or self._is_amplified_rounding(rounding):
            return None
        return self._describe("the update", first, second)

    def change_mismatch(self, following: "Pair") -> Mismatch | None:
        """For what the job itself does to the parameter between this step and the following one."""
        first_after, second_after = self.first.value + self.first.update, self.second.value + self.second.update
        first, second = following.first.value - first_after, following.second.value - second_after
        rounding = (STORAGE_ERROR + self.allowance.epsilon) * max(norm(first_after), norm(following.first.value))
        # A clamp, for one, can take back the difference that there was.
        if _is_close(first, second, self.allowance.update, rounding + 2 * norm(first_after - second_after)):
            return None
        return Mismatch(relative_error(first, second), "the job changes it after the optimizer's step, and not alike")

    def _has_other_size_or_direction(self, rounding: float) -> bool:
        """In bfloat16 a whole update is often smaller than one rounding of the weight.

        Rounding then decides which elements move. Where many do, it cannot halve the update or turn it around.
        """
        first, second = self.first.update, self.second.update
        smaller, larger = sorted([norm(first), norm(second)])
        if not self.allowance.has_one_dtype or larger < _MANY_ROUNDINGS * rounding / math.sqrt(self.allowance.elements):
            return False
        return smaller < larger / 2 or float(first @ second) < -smaller * larger / 2

    def _is_amplified_rounding(self, rounding: float) -> bool:
        """Adam moves an element by the full learning rate even if its gradient, and so its sign, is only rounding.

        Weighting each element's update by its gradient leaves those elements out.
        """
        first, second = self.first, self.second
        error = relative_error(first.gradient, second.gradient)
        if error == 0 or math.isinf(relative_error(first.update, second.update)) or self.gradient_mismatch():
            return False
        if error > self.allowance.gradient:
            return True  # The whole gradient is rounding.
        if not is_finite(first.weighted_update + second.weighted_update):
            # A share of about `error` of the signs flips.
            return _is_close(first.update, second.update, self.allowance.update + 3 * math.sqrt(error), rounding)
        rounding *= norm(first.gradient) / math.sqrt(self.allowance.elements)
        return _is_close(first.weighted_update, second.weighted_update, self.allowance.update + 2 * error, rounding)

    def _describe(self, what: str, first: torch.Tensor, second: torch.Tensor) -> Mismatch:
        error = relative_error(first, second)
        for sketch, label in zip((first, second), self.labels):
            if not is_finite(sketch):
                return Mismatch(error, f"{what} has a NaN or an infinity in {label}")
            if norm(sketch) == 0 and math.isfinite(error):
                return Mismatch(error, f"{what} is zero in {label}")
        factor = math.copysign(norm(second) / norm(first), float(first @ second))
        if self.allowance.elements > 1 and relative_error(factor * first, second) <= error / 8:
            detail = f"{what} in {self.labels[1]} is {format_factor(factor)} times that in {self.labels[0]}"
            return Mismatch(error, detail, factor)
        return Mismatch(error, f"{what} differs between {self.labels[0]} and {self.labels[1]}")


def norm(sketch: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(sketch))


def is_finite(sketch: torch.Tensor) -> bool:
    return math.isfinite(norm(sketch))


def relative_error(first: torch.Tensor, second: torch.Tensor) -> float:
    difference = norm(first - second)
    if not math.isfinite(difference):
        return math.inf
    return difference and difference / max(norm(first), norm(second))


def format_factor(factor: float) -> str:
    """Such as 2.0, 0.25 or 1.004: with as many digits as it takes to tell it from 1."""
    digits = 3
    while digits < 9 and float(f"{factor:.{digits}g}") == 1:
        digits += 1
    return str(float(f"{factor:.{digits}g}"))


def _is_close(first: torch.Tensor, second: torch.Tensor, tolerance: float, floor: float) -> bool:
    difference = norm(first - second)
    return math.isfinite(difference) and difference <= tolerance * max(norm(first), norm(second)) + floor
