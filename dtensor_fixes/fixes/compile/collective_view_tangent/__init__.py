from dtensor_fixes.patching.anchors import assignment_to, branch_on, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_AOT = "torch._functorch._aot_autograd"
_COERCE = f"{_AOT}.collect_metadata_analysis:coerce_tangent_and_suggest_memory_format"

FIX = Fix(
    id="collective-view-tangent",
    symptom="A compiled block that returns a view of the result of a collective cannot be differentiated",
    errors=(
        "we encountered a tensor subclass where we guessed its",
        "'FakeTensor' object has no attribute '__tensor_flatten__'",
    ),
    cause=(
        "A view of an AsyncCollectiveTensor is one too, so the backward is traced with one as its gradient. Autograd "
        "passes a plain tensor. From 2.12 that is left only for the local tensor of a DTensor."
    ),
    change="The backward is traced with a plain gradient. Torch already waits for one that comes from a collective.",
    affected=Releases("2.9", "2.13"),
    reports=("pytorch/pytorch#184980", "pytorch/torchtitan#2776"),
    patches=(
        Edit(_COERCE, "trace_a_plain_tangent", after=assignment_to("out", using="detach")),
        Edit(_COERCE, "is_updated_or_unwrapped", replace=value_of(branch_on("elem_updated"))),
    ),
    landmarks=(f"{_AOT}.frontend_utils:process_inputs",),
)
