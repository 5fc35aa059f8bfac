from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.plans import reduced
from dtensor_fixes.sharding.writes import into_placements


def split_into_terms(init_op: Any, local_tensor: torch.Tensor, spec: DTensorSpec) -> None:
    # Every rank has made the whole value, but the local tensors of a Partial must only reduce to it.
    is_pending = any(placement.is_partial() for placement in spec.placements)
    if is_pending and init_op not in (torch.empty, torch.zeros) and spec.mesh.get_coordinate() is not None:
        note_effect("partial-factories", init_op.__name__, f"the value is split into terms for {spec.placements}")
        terms = into_placements(local_tensor.detach(), reduced(spec), spec)
        local_tensor = terms.requires_grad_(local_tensor.requires_grad)
