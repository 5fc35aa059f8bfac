from dtensor_fixes.patching.anchors import argument_of, assignment_to, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

_SCALED_MM = aten("_scaled_mm.default")

FIX = Fix(
    id="scaled-mm-scales",
    symptom="_scaled_mm applies the scales of other blocks, or one rank's term of a scale",
    silent=True,
    cause=(
        "A scale is placed like its matrix, also where the shards of the matrix start inside a block, and where the "
        "matrix is a Partial. Up to 2.11 a single scale is replicated over the first mesh dimension only."
    ),
    change="A matrix stays sharded only in whole blocks, and a scale is always reduced first.",
    workaround=REVIEW_ONLY,
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REVIEW, "cuts_through_block", _SCALED_MM),
        Step(Stage.REVIEW, "scales_by_term", _SCALED_MM, concerns="Partial"),
        *(
            Edit(
                "torch.distributed.tensor._ops._matrix_ops:_scaled_mm_like_strategy",
                "replicated_on_whole_mesh",
                Releases("2.9", "2.11"),
                replace=argument_of(call_of("DTensorSpec", inside=assignment_to(spec)), 1),
            )
            for spec in ("scale_self_spec", "scale_mat2_spec")
        ),
    ),
    landmarks=("torch.distributed.tensor._ops._matrix_ops:scaled_mm_single_dim_strategy",),
    requires=("kernel-layouts",),
)
