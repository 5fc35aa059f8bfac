from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.patching.effects import note_effect


def give_result_own_spec(input_specs: DTensorSpec) -> None:
    output_specs = DTensorSpec(input_specs.mesh, input_specs.placements)
    if input_specs.tensor_meta is not None and not input_specs.is_sharded():
        note_effect("select-spec", "aten.select.int", "the result does not share the spec of its input")
