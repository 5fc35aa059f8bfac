"""Goes through the steps of two runs, pairs their parameters, and puts the differences in order."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dtensor_fixes.comparing import folder
from dtensor_fixes.comparing.allowances import LARGEST_USEFUL_TOLERANCE, Allowances, after_resuming, drift_between
from dtensor_fixes.comparing.precision import coarsest
from dtensor_fixes.comparing.result import GRADIENT, INITIAL, PHASES, REPLICAS, UPDATE, Difference, NotCompared, Result
from dtensor_fixes.comparing.runs import Parameter, Run
from dtensor_fixes.comparing.verdict import TOLERANCES, Mismatch, Pair, is_finite, norm, relative_error

_SHAPES_DIFFER = "its shape differs between the runs; a plain tensor is taken to be whole on each rank"
_ASPECTS = {INITIAL: folder.VALUE, GRADIENT: folder.GRADIENT, UPDATE: folder.UPDATE}


def compare(first: Run, second: Run, tolerance: float | None = None) -> Result:
    return _Comparison(first, second, tolerance).result()


def common_factor(differences: Sequence[Difference]) -> float | None:
    """The factor that most of the differences come down to, if there is one."""
    factors = [difference.factor for difference in differences if difference.factor is not None]
    if not factors:
        return None
    factor = statistics.median_low(factors)
    count = sum(has_factor(difference, factor) for difference in differences)
    return factor if count > 1 and 2 * count >= len(differences) else None


def has_factor(difference: Difference, factor: float | None) -> bool:
    if difference.factor is None or factor is None:
        return False
    return math.isclose(difference.factor, factor, rel_tol=min(difference.error / 4, 0.1))


class _Comparison:
    def __init__(self, first: Run, second: Run, tolerance: float | None) -> None:
        self._runs, self._chosen = (first, second), tolerance
        self._precision = coarsest([first.precision, second.precision])
        self._differences: list[Difference] = []
        self._not_compared: dict[tuple[str | int | None, str], NotCompared] = {}
        self._compared: dict[int, list[str]] = {}
        self._with_gradient: dict[int, list[str]] = {}
        self._previous: dict[str, Pair] = {}
        self._drift = self._largest_error = 0.0
        # By name, the length of the way that a weight had gone in one run before the other was resumed.
        self._moved_before: defaultdict[str, float] = defaultdict(float)

    def result(self) -> Result:
        first, second = self._runs
        for entry in first.not_compared + second.not_compared:
            self._note(entry)
        # The steps are numbered as in the run that began earlier.
        starts = _steps_before_start(first, second)
        steps = [{start + step: found for step, found in run.steps.items()} for run, start in zip(self._runs, starts)]
        for step in sorted({*steps[0], *steps[1]}):
            if step in steps[0] and step in steps[1]:
                self._compare_step(step, steps[0][step], steps[1][step])
            elif first.steps and second.steps:
                lacking = int(step in steps[0])
                self._note_lacking_step(step, self._runs[lacking], starts[lacking])
                if step <= starts[lacking]:
                    for name, parameter in steps[1 - lacking][step].items():
                        self._moved_before[name] += norm(parameter.sketches.update)
        if not any(self._compared.values()) and not self._not_compared:
            self._note(NotCompared(None, None, "the runs hold no parameter"))
        tolerance = TOLERANCES[self._precision] if self._chosen is None else self._chosen
        not_compared = list(self._not_compared.values())
        return Result(
            self._differences, not_compared, self._compared, self._with_gradient, tolerance, self._largest_error
        )

    def _note(self, entry: NotCompared) -> None:
        """A name is listed at the first step only."""
        self._not_compared.setdefault((entry.name or entry.step, entry.reason), entry)

    def _note_lacking_step(self, step: int, run: Run, start: int) -> None:
        assert run.header is not None
        if step <= start:
            self._note(NotCompared(step, None, f"{run.label} begins with the weights of step {start + 1}", True))
        elif step > start + run.header.steps:
            self._note(NotCompared(step, None, f"the recording in {run.label} was set to end before this step", True))
        else:
            self._note(NotCompared(step, None, f"{run.label} ends before this step"))

    def _compare_step(self, step: int, first: dict[str, Parameter], second: dict[str, Parameter]) -> None:
        matched, is_first_step = self._match(step, first, second), not self._compared
        # Once there is a difference, that is what moves the weights apart, and not rounding.
        if (self._moved_before or not is_first_step) and not self._differences:
            self._drift = drift_between(matched.values())
        allowances = Allowances(first, self._precision, self._chosen, self._drift)
        if self._chosen is None and allowances.tolerance > LARGEST_USEFUL_TOLERANCE:
            # One step alone shows nothing of the optimizer's state, nor of gradients that are carried over.
            reason = "rounding has moved the weights too far apart; compare in float32, or pass --tolerance"
            self._note(NotCompared(step, None, reason, is_expected=len(self._compared) > 1))
            self._previous = {}
            return

        labels = self._runs[0].label, self._runs[1].label
        pairs, found = {}, []
        for name, (ours, theirs) in matched.items():
            allowance = allowances.between_runs(name, ours, theirs)
            if is_first_step and self._moved_before.get(name):
                allowance = after_resuming(allowance, self._moved_before[name], norm(ours.sketches.value))
            pairs[name] = pair = Pair(ours.sketches, theirs.sketches, labels, allowance)
            if name in self._previous and (mismatch := self._change_mismatch(self._previous[name], pair)):
                self._add_late(Difference(step - 1, name, UPDATE, *mismatch[:2], UPDATE, None))
            for phase, mismatch in self._mismatches(step, name, pair, name not in self._previous):
                found.append(Difference(step, name, phase, mismatch.error, mismatch.detail, phase, mismatch.factor))
        for run, parameters in zip(self._runs, (first, second)):
            found += self._replica_differences(step, run, parameters, is_first_step)

        self._compared[step], self._previous = list(matched), pairs
        self._with_gradient[step] = [name for name, pair in pairs.items() if _has_clear_gradient(pair)]
        for name in self._with_gradient[step]:
            error = relative_error(pairs[name].first.gradient, pairs[name].second.gradient)
            if error <= allowances.tolerance:
                self._largest_error = max(self._largest_error, error)
        self._differences += _causes_first(found, list(matched))

    def _change_mismatch(self, previous: Pair, pair: Pair) -> Mismatch | None:
        is_all_finite = is_finite(previous.first.value + previous.first.update + previous.second.update)
        return previous.change_mismatch(pair) if is_all_finite else None

    def _add_late(self, difference: Difference) -> None:
        if not any(known[:3] == difference[:3] for known in self._differences):
            self._differences.append(difference)

    def _mismatches(self, step: int, name: str, pair: Pair, is_new: bool) -> Iterator[tuple[str, Mismatch]]:
        for phase in PHASES if is_new else (GRADIENT, UPDATE):
            aspect = _ASPECTS[phase]
            if not is_finite(pair.first[aspect]) and not is_finite(pair.second[aspect]):
                self._note(NotCompared(step, name, "it has a NaN or an infinity in both runs"))
            elif mismatch := _mismatch_in(pair, phase, pair.allowance.initial):
                yield phase, mismatch

    def _replica_differences(
        self, step: int, run: Run, parameters: dict[str, Parameter], is_first_step: bool
    ) -> Iterator[Difference]:
        allowances = Allowances(parameters, run.precision, self._chosen, drift=0.0)
        for name, parameter in parameters.items():
            # If the shapes do not match, the ranks hold plain tensors that the job has sharded itself.
            if parameter.replica is None or (name, _SHAPES_DIFFER) in self._not_compared:
                continue
            allowance = allowances.between_replicas(name, parameter)
            for phase, aspect in _ASPECTS.items():
                first_rank, other_rank = parameter.replica.ranks[aspect]
                labels = f"rank {first_rank}", f"rank {other_rank}"
                pair = Pair(parameter.sketches, parameter.replica.sketches, labels, allowance)
                if first_rank == other_rank:
                    continue
                if mismatch := _mismatch_in(pair, phase, allowance.initial if is_first_step else allowance.update):
                    detail = f"{mismatch.detail} of {run.label}"
                    yield Difference(step, name, REPLICAS, mismatch.error, detail, phase, mismatch.factor)
                    break

    def _match(
        self, step: int, first: dict[str, Parameter], second: dict[str, Parameter]
    ) -> dict[str, tuple[Parameter, Parameter]]:
        """In the order of the model. A tied weight goes by any of its names that the other run has."""
        known = [_by_any_name(first), _by_any_name(second)]
        matched: dict[tuple[int, int], tuple[str, tuple[Parameter, Parameter]]] = {}
        for side, parameters in enumerate((first, second)):
            for name, parameter in sorted(parameters.items(), key=lambda item: item[1].entry.position):
                shared = next((alias for alias in _names(name, parameter) if alias in known[1 - side]), None)
                if shared is None:
                    if name not in self._runs[1 - side].unreadable:
                        self._note(NotCompared(step, name, f"it is only in {self._runs[side].label}"))
                    continue
                ours, theirs = known[0][shared], known[1][shared]
                if ours.entry.shape != theirs.entry.shape:
                    self._note(NotCompared(step, name, _SHAPES_DIFFER))
                else:
                    matched.setdefault((id(ours), id(theirs)), (name, (ours, theirs)))
        return dict(sorted(matched.values(), key=lambda item: item[1][0].entry.position))


def _mismatch_in(pair: Pair, phase: str, value_tolerance: float) -> Mismatch | None:
    if phase == INITIAL:
        return pair.value_mismatch(value_tolerance)
    return pair.gradient_mismatch() if phase == GRADIENT else pair.update_mismatch()


def _has_clear_gradient(pair: Pair) -> bool:
    return not max(norm(pair.first.gradient), norm(pair.second.gradient)) <= pair.allowance.gradient_noise


def _names(name: str, parameter: Parameter) -> list[str]:
    """One that was given its stage's number has no other."""
    return parameter.entry.names if name == parameter.entry.names[0] else [name]


def _by_any_name(parameters: dict[str, Parameter]) -> dict[str, Parameter]:
    by_alias = {alias: parameter for name, parameter in parameters.items() for alias in _names(name, parameter)}
    return by_alias | parameters


def _steps_before_start(first: Run, second: Run) -> tuple[int, int]:
    """For each run, how many steps the other had made when it began. A resumed run starts with later weights."""
    if 1 not in first.steps or 1 not in second.steps:
        return 0, 0
    distances = {(0, step - 1): _distance(first.steps[step], second.steps[1]) for step in first.steps}
    distances |= {(step - 1, 0): _distance(first.steps[1], second.steps[step]) for step in second.steps}
    closest = min(distances, key=distances.__getitem__)
    return closest if distances[closest] < distances[0, 0] / 10 else (0, 0)


def _distance(first: dict[str, Parameter], second: dict[str, Parameter]) -> float:
    errors = []
    for name in first.keys() & second.keys():
        if first[name].sketches.has_gradient:
            errors.append(relative_error(first[name].sketches.value, second[name].sketches.value))
    return statistics.median(errors or [math.inf])


def _causes_first(differences: list[Difference], names: list[str]) -> list[Difference]:
    """Replicas that part come before what that does to the run, and gradients in the order of the backward pass.

    Clipping turns one wrong gradient into a factor on all the others, so those that share a factor come last.
    """
    positions = {name: position for position, name in enumerate(names)}
    factor = common_factor([difference for difference in differences if difference.kind == GRADIENT])

    def order(difference: Difference) -> tuple[float, ...]:
        phase, position = PHASES.index(difference.phase), positions.get(difference.name, 0)
        if difference.kind == REPLICAS:
            return phase, 0, difference.factor is not None, position
        if difference.kind == GRADIENT:
            return phase, 1, has_factor(difference, factor), -position
        return phase, 1, 0, position

    return sorted(differences, key=order)
