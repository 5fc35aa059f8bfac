from typing import Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.patching.effects import note_effect


def keep_interleaved_placements(spec: DTensorSpec) -> Any:
    # The flag is set by default, even for split factors that only interleave rows.
    if (
        spec.use_strided_shard_as_shard_order
        and DTensorSpec._maybe_convert_StridedShard_to_shard_order(spec.placements, spec.mesh) is None
    ):
        note_effect("strided-interleaved", "redistribute", f"{spec.placements} is planned as interleaved rows")
        return spec.placements, DTensorSpec.compute_default_shard_order(spec.placements)
