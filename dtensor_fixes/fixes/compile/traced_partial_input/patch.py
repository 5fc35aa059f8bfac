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
