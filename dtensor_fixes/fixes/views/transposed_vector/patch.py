from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.patching.effects import note_effect


def keep_placements_of_vector(input_spec: DTensorSpec, output_placements: list[Placement]) -> None:
    if input_spec.ndim == 1 and input_spec.is_sharded():
        note_effect("transposed-vector", "aten.t.default", f"a vector keeps its placements {input_spec.placements}")
        output_placements = list(input_spec.placements)
