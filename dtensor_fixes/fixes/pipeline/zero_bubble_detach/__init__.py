from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_INPUT_STEP = "torch.distributed.pipelining._backward:stage_backward_input"

FIX = Fix(
    id="zero-bubble-detach",
    symptom="Zero-bubble schedules fail if a stage returns a view, its input, or a tensor that it also uses itself",
    errors=(
        "Can't detach views in-place",
        "saved tensor that has been detached in-place",
        "Failed to run stage backward input",
    ),
    cause=(
        "To free memory early, the input step detaches every output in place. Up to 2.15 that includes views, which "
        "refuse it. A tensor that is saved for the weight step is spoilt, and an input stops requiring a gradient."
    ),
    change="Those are left as they are. Their graphs are freed after the weight step.",
    affected=Releases("2.9"),
    patches=(
        Edit(_INPUT_STEP, "detach_if_unneeded", Releases("2.9", "2.14"), replace=statement_calling("detach_")),
        Edit(_INPUT_STEP, "detach_output_if_unneeded", Releases("2.15"), replace=statement_calling("detach_")),
    ),
)
