import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from dtensor_fixes.patching.effects import note_effect


def keep_partials(errfn: Callable[[Any], Any], t: Any) -> Any:
    return _call_keeping_partials(errfn, t)


def _call_keeping_partials(detaching: Callable[[Any], Any], tensor: Any) -> Any:
    api = sys.modules.get("torch.distributed.tensor")
    if api is None or not isinstance(tensor, api.DTensor):
        return detaching(tensor)
    spec = tensor._spec
    as_sums = tuple(api.Partial() if placement.is_partial() else placement for placement in spec.placements)
    if as_sums == spec.placements:
        return detaching(tensor)
    note_effect("traced-partial-input", "torch.compile", f"precaution: an input is traced as {spec.placements}")
    tensor._spec = dataclasses.replace(spec, placements=as_sums)
    result = detaching(tensor)
    tensor._spec = result._spec = spec
    return result


def refuse_reducing_clone(original: Any, t: Any) -> Any:
    return _with_partials_of(t, original)


def _with_partials_of(tensor: Any, clone: Any) -> Any:
    api = sys.modules.get("torch.distributed.tensor")
    if api is not None and isinstance(tensor, api.DTensor):
        for own, cloned in zip(tensor.placements, clone.placements):
            if own.is_partial() and not cloned.is_partial():
                raise RuntimeError(
                    f"traced-partial-input: compiled code cannot write to an input with the placement {own}. "
                    "Compute a new tensor instead, or redistribute this one before the call."
                )
    return clone
