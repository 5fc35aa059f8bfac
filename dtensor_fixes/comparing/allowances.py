"""How far two right runs may be apart, for each parameter of a step."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping

from dtensor_fixes.comparing.precision import EPSILON
from dtensor_fixes.comparing.runs import Parameter
from dtensor_fixes.comparing.verdict import INITIAL_TOLERANCE, TOLERANCES, Allowance, norm, relative_error

# A gradient that is twice the other has an error of 0.5, and must never pass.
LARGEST_USEFUL_TOLERANCE = 0.4
# A gradient's error, for a given relative error in the weights.
_DRIFT_GAIN = 10
# How many roundings of the terms a sum that cancels may be off by.
_ROUNDINGS = 4
# Below float32, rounding sends about one token in a hundred to another expert, whose gradient moves by the square root.
_MIXTURE_OF_EXPERTS = re.compile(r"expert|router|moe")
_ROUTING_GAIN = 3


class Allowances:
    """`chosen` is the user's tolerance. It holds for all tensors and steps, and the floors shrink along with it."""

    def __init__(self, parameters: Mapping[str, Parameter], precision: str, chosen: float | None, drift: float) -> None:
        self._precision, self._chosen = precision, chosen
        self.tolerance = _default_tolerance(precision, drift) if chosen is None else chosen
        self._floor_scale = 1.0 if chosen is None else min(1.0, chosen / TOLERANCES[precision])
        # The root mean square of the elements of each gradient, and the largest of those in each module.
        sizes = []
        self._size_in_module: dict[str, float] = {}
        for name, parameter in parameters.items():
            size = norm(parameter.sketches.gradient) / math.sqrt(_elements(parameter))
            if 0 < size < math.inf:
                sizes.append(size)
                module = name.rpartition(".")[0]
                self._size_in_module[module] = max(size, self._size_in_module.get(module, 0.0))
        self._typical_size = statistics.median(sizes or [0.0])

    def between_runs(self, name: str, first: Parameter, second: Parameter) -> Allowance:
        epsilon = max(EPSILON.get(parameter.entry.dtype, 0.0) for parameter in (first, second))
        has_one_dtype = first.entry.dtype == second.entry.dtype
        initial = gradient = update = self.tolerance
        if self._chosen is None:
            initial = min(INITIAL_TOLERANCE, TOLERANCES[self._precision])
            if not has_one_dtype:
                initial += 2 * epsilon
            is_below_float32 = EPSILON[self._precision] > EPSILON["float32"]
            if is_below_float32 and _MIXTURE_OF_EXPERTS.search(name):
                gradient = min(_ROUTING_GAIN * gradient, LARGEST_USEFUL_TOLERANCE)
            # Muon works in bfloat16, and lifts the directions in which the gradient is only rounding to full size.
            if "Muon" in first.optimizer:
                update = LARGEST_USEFUL_TOLERANCE if is_below_float32 else max(update, TOLERANCES["bfloat16"])
        noise = self._gradient_noise(name, first)
        return Allowance(initial, gradient, update, noise, epsilon * self._floor_scale, has_one_dtype, _elements(first))

    def between_replicas(self, name: str, parameter: Parameter) -> Allowance:
        """Replicas run the same kernels on the same numbers. Only those that add atomically can tell them apart."""
        allowance = self.between_runs(name, parameter, parameter)
        if self._chosen is not None:
            return allowance
        tolerance = max(TOLERANCES["float32"], 2 * EPSILON[self._precision])
        return allowance._replace(gradient=tolerance, update=tolerance)

    def _gradient_noise(self, name: str, parameter: Parameter) -> float:
        """The gradient of a bias before a batch norm, or of the bias of attention's keys, is a sum that cancels.

        Its error is relative to the terms, whose size shows in the other gradients. A matrix is held to float32's
        level, since those of queries and keys start out smaller than bfloat16's.
        """
        is_matrix = sum(size > 1 for size in parameter.entry.shape) > 1
        epsilon = min(EPSILON[self._precision], EPSILON["float32"]) if is_matrix else EPSILON[self._precision]
        size = max(self._typical_size, self._size_in_module.get(name.rpartition(".")[0], 0.0))
        return self._floor_scale * _ROUNDINGS * epsilon * size * math.sqrt(_elements(parameter))


def after_resuming(allowance: Allowance, moved: float, size: float) -> Allowance:
    """The checkpoint may come from another mesh, whose steps have rounded otherwise.

    A weight that was not loaded at all is off by about all that it has `moved`, and must not pass.
    """
    share = min(_ROUNDINGS * allowance.update, LARGEST_USEFUL_TOLERANCE)
    return allowance._replace(initial=allowance.initial + share * moved / max(size, moved))


def drift_between(pairs: Iterable[tuple[Parameter, Parameter]]) -> float:
    """How far rounding has moved the weights apart: the relative error that three quarters of the elements keep to."""
    errors = []
    for first, second in pairs:
        error = relative_error(first.sketches.value, second.sketches.value)
        if first.sketches.has_gradient and math.isfinite(error):
            errors.append((error, _elements(first)))
    remaining = 0.75 * sum(elements for _, elements in errors)
    for error, elements in sorted(errors):
        remaining -= elements
        if remaining <= 0:
            return error
    return 0.0


def _default_tolerance(precision: str, drift: float) -> float:
    """Once the weights differ at all, more ReLUs switch, and in a small batch each of them counts."""
    tolerance = TOLERANCES[precision]
    if drift == 0:
        return tolerance
    return tolerance + max(tolerance, _DRIFT_GAIN * drift)


def _elements(parameter: Parameter) -> int:
    return max(math.prod(parameter.entry.shape), 1)
