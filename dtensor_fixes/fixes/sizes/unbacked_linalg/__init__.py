from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-linalg",
    symptom="Solvers and pinv do not compile over a data-dependent batch of matrices",
    errors=(GUARD_ERROR,),
    cause="Their meta kernels compare unbacked sizes, or ask whether the result is empty.",
    change="Assert equal sizes at run time, and take the layout from a sample of concrete sizes.",
    workaround=(
        "Some of the guards are in C++ composite kernels, which Python kernels stand in for. Their repair belongs in "
        "the C++."
    ),
    affected=Releases("2.9"),
    patches=(
        Entry(KERNELS, "meta_overrides.linalg:logdet", aten("logdet.default")),
        Entry(KERNELS, "meta_overrides.linalg:lu_solve", aten("linalg_lu_solve.default")),
        Entry(KERNELS, "meta_overrides.linalg:pinv", aten("linalg_pinv.atol_rtol_tensor")),
        Entry(KERNELS, "meta_overrides.linalg:solve", aten("_linalg_solve_ex.default")),
        Entry(KERNELS, "meta_overrides.linalg:solve_triangular", aten("linalg_solve_triangular.default")),
    ),
)
