from dtensor_fixes.patching.anchors import call_of, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_INPUT_STEP = "torch.distributed.pipelining._backward:stage_backward_input"

FIX = Fix(
    id="zero-bubble-detach",
    symptom="Zero-bubble schedules fail if a stage returns its input, or a tensor that it also uses itself",
    errors=(
        "Can't detach views in-place",
        "saved tensor that has been detached in-place",
        "Failed to run stage backward input",
    ),
    cause=(
        "To free memory early, the input step detaches the stage's outputs in place. That spoils one that is saved for "
        "the weight step, and an input stops requiring a gradient. Before 2.16 it also fails on any view."
    ),
    change="Such outputs are not detached. Their graphs are freed after the weight step.",
    affected=Releases("2.9"),
    patches=(
        Edit(_INPUT_STEP, "detach_if_unneeded", Releases("2.9", "2.14"), replace=statement_calling("detach_")),
        Edit(_INPUT_STEP, "detach_output_if_unneeded", Releases("2.15", "2.15"), replace=statement_calling("detach_")),
        Edit(_INPUT_STEP, "or_still_needed", Releases("2.16"), replace=call_of("_is_view")),
    ),
)
