from dtensor_fixes.fixes.fsdp.targets import GROUP
from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="late-unfreezing",
    symptom="Under mixed precision, backward fails for a unit that was frozen during the first forward pass",
    errors=("attempting to assign a gradient with dtype",),
    cause="A unit takes the dtypes of its reduction from the parameters that are trained at first, and keeps them.",
    change="If none was, it takes them from those that have a gradient when it first reduces.",
    affected=Releases("2.9", "2.13"),
    patches=(
        Edit(
            f"{GROUP}.post_backward",
            "find_missing_dtypes",
            before=statement_calling("foreach_reduce"),
            reads=attributes(GROUP, "_orig_dtype _reduce_dtype"),
        ),
    ),
    landmarks=(f"{GROUP}._init_mp_dtypes",),
)
