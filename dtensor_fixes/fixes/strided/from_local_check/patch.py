import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.chunk_check import refuse_other_chunks


def check_local_shape(input: torch.Tensor, dist_spec: DTensorSpec, run_check: bool, shape: torch.Size | None) -> None:
    # Given a shape, the shards may be uneven, so check_tensor_meta has compared no sizes.
    if run_check and shape and dist_spec.mesh.get_coordinate() is not None and not _are_we_tracing():
        note_effect(
            "from-local-check",
            "from_local",
            f"the ranks compare their local shapes with those of {dist_spec.placements}",
        )
        refuse_other_chunks(input, dist_spec, "from-local-check: from_local")
