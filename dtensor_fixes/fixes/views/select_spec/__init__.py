from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases
from dtensor_fixes.sharding.kinds import PROPAGATOR

FIX = Fix(
    id="select-spec",
    symptom="After x[0] of a replicated or Partial tensor, later ops take x to have the shape of that row",
    silent=True,
    cause="The strategy gives the result the spec of its input, and the new shape is then written into that spec.",
    change="The result gets a spec of its own.",
    affected=Releases("2.9", "2.9"),
    patches=(
        Edit(
            "torch.distributed.tensor._ops._tensor_ops:select_int_strategy",
            "give_result_own_spec",
            replace=assignment_to("output_specs", without="DTensorSpec"),
        ),
    ),
    landmarks=(f"{PROPAGATOR}._wrap_output_spec_tensor_meta",),
)
