"""Picks the differences that the others follow from, and says what they point to."""

from dtensor_fixes.comparing.comparison import common_factor, has_factor
from dtensor_fixes.comparing.result import GRADIENT, INITIAL, REPLICAS, UPDATE, Difference, Result
from dtensor_fixes.comparing.runs import Run
from dtensor_fixes.comparing.verdict import format_factor

# A pattern may have exceptions: a model does not list its layers quite in the order in which they run.
_NEARLY_ALL = 0.8

_REPLICA_CAUSES = {
    INITIAL: "Ranks that should hold the same values do not. Seed them alike, or broadcast the parameter.",
    GRADIENT: "Ranks that hold the same parameter have different gradients for it: an all-reduce is missing.",
    UPDATE: "Ranks update the same parameter differently. Compare their optimizers' settings and state.",
}


def explain(result: Result, first: Run, second: Run) -> tuple[list[Difference], str]:
    earliest = result.differences[0]
    causes = [
        difference
        for difference in result.differences
        if (difference.step, difference.kind, difference.phase) == (earliest.step, earliest.kind, earliest.phase)
    ]
    if earliest.kind == REPLICAS:
        # Under clipping, each rank scales all of its gradients by a factor of its own.
        unscaled = [difference for difference in causes if difference.factor is None]
        return unscaled or causes, _REPLICA_CAUSES[earliest.phase]
    if earliest.kind == INITIAL:
        return causes, _explain_initial(first, second)
    if earliest.kind == GRADIENT:
        return _explain_gradients(causes, result.with_gradient[earliest.step], second.label)
    factor = common_factor(causes)
    if all(has_factor(difference, factor) for difference in causes):
        return causes, "The gradients agree, and the updates differ by a factor: suspect the learning rate."
    return causes, "The gradients agree and the updates do not: suspect the optimizer's parameters, settings or state."


def _explain_initial(first: Run, second: Run) -> str:
    assert first.header is not None and second.header is not None
    if first.header.same_init != second.header.same_init:
        return "The runs start from different weights, because only one was recorded with --same-init."
    if first.header.same_init:
        return "The runs differ before the first update, in spite of --same-init: is a weight tied or written in one?"
    return "The runs start from different weights. Record both with --same-init, or load one checkpoint in both."


def _explain_gradients(causes: list[Difference], names: list[str], label: str) -> tuple[list[Difference], str]:
    """`names` are those that have a gradient, in the order of the model."""
    differing = {difference.name for difference in causes}
    positions = [position for position, name in enumerate(names) if name in differing]
    is_everywhere = len(positions) >= _NEARLY_ALL * len(names) and names[-1] in differing if names else False
    factor = common_factor(causes)
    if is_everywhere and factor is not None:
        times = f"in {label} is {format_factor(factor)} times the other run's"
        exceptions = [difference for difference in causes if not has_factor(difference, factor)]
        if exceptions:
            return exceptions, f"Every other gradient {times}, which is what clipping would make of that."
        if len(positions) == len(names):
            return causes, f"In every layer the gradient {times}: suspect the loss's scale, or a sum for a mean."
    if is_everywhere and len(names) > 1 and factor is None:
        return causes, "The gradient differs in every layer: suspect the data, the loss, dropout or the forward pass."

    modules = {name.rpartition(".")[0] for name in differing}
    last = max(positions, default=len(names))
    if len(modules) > 1 and last + 1 < len(names) and len(positions) >= _NEARLY_ALL * (last + 1):
        layer, following = _module_of(names[last]), _module_of(names[last + 1])
        return causes, f"The gradient differs only from {layer} backward: look between it and {following}."
    return causes, "The other gradients of that step agree, so look at how these are computed and reduced."


def _module_of(name: str) -> str:
    return name.rpartition(".")[0] or name
