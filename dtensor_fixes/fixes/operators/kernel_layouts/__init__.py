from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.cuda_ops import ATTENTION, COMPOSITE_ATTENTION, VENDOR_BATCH_NORMS
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="kernel-layouts",
    symptom="CUDA's attention, batch norm, _scaled_mm and _grouped_mm refuse an input that was redistributed for them",
    errors=(
        "attn_bias is not correctly aligned",
        "Only multiplication of row-major and column-major matrices",
        "must be col_major",
        "be multiple of 16 bytes",
    ),
    cause=(
        "Their callers lay out the inputs as the kernels need them. A redistribution then makes a column-major matrix "
        "row-major, removes the padding of rows, or leaves gaps after uneven shards."
    ),
    change="An input that has been redistributed is copied into the layout that the kernel needs, if it lacks that.",
    workaround="A redistribution still gives a local tensor with other strides than the DTensor reports.",
    affected=Releases("2.9"),
    patches=(
        Step(Stage.LAY_OUT, "restoring_attention_layout", ATTENTION + COMPOSITE_ATTENTION),
        Step(Stage.LAY_OUT, "restoring_dense_layout", VENDOR_BATCH_NORMS + aten("_scaled_mm.default")),
        Step(Stage.LAY_OUT, "restoring_aligned_rows", aten("_grouped_mm.default")),
    ),
)
