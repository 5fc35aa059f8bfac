from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import DECOMPOSITIONS, KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-products",
    symptom="addmv, baddbmm, tensordot, cdist and their kin do not compile with a data-dependent size",
    errors=(GUARD_ERROR,),
    cause=("Their kernels branch on whether an operand is empty or has a size of 1, or compare two unbacked sizes."),
    change="Assert equal sizes at run time, and use a formula that holds for any size.",
    workaround=(
        "Some of the guards are in C++ composite kernels, which Python kernels stand in for. Their repair belongs in "
        "the C++."
    ),
    affected=Releases("2.9"),
    patches=(
        Entry(DECOMPOSITIONS, "meta_overrides.products:addmv", aten("addmv.default")),
        Entry(KERNELS, "meta_overrides.products:baddbmm", aten("baddbmm.default")),
        Entry(KERNELS, "meta_overrides.products:bilinear", aten("bilinear.default")),
        Entry(KERNELS, "meta_overrides.products:cdist", aten("cdist.default")),
        Entry(KERNELS, "meta_overrides.products:cdist_backward", aten("_cdist_backward.default")),
        Entry(KERNELS, "meta_overrides.products:inner", aten("inner.default")),
        Entry(KERNELS, "meta_overrides.products:matmul", aten("matmul.default"), releases=Releases("2.9", "2.9")),
        Entry(KERNELS, "meta_overrides.products:tensordot", aten("tensordot.default")),
    ),
    landmarks=("torch._decomp.decompositions:matmul",),
)
