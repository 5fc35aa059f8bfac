import functools
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.patching.effects import note_effect


def plan_interleaved_layouts(plan: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plan)
    def plan_with_flags_corrected(self: Any, src_spec: DTensorSpec, dst_spec: DTensorSpec, *args: Any) -> Any:
        return plan(self, _claiming_no_false_order(src_spec), _claiming_no_false_order(dst_spec), *args)

    return plan_with_flags_corrected


def _claiming_no_false_order(spec: DTensorSpec) -> DTensorSpec:
    if not spec.use_strided_shard_as_shard_order:
        return spec
    if DTensorSpec._maybe_convert_StridedShard_to_shard_order(spec.placements, spec.mesh) is not None:
        return spec
    note_effect("strided-interleaved", "redistribute", f"{spec.placements} is planned as interleaved rows")
    return DTensorSpec(spec.mesh, spec.placements, spec.tensor_meta, use_strided_shard_as_shard_order=False)
