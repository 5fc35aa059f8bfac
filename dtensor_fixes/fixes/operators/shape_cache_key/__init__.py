from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import CACHE_KEYS

# Each has an argument that torch does not key it by, and that decides a result's shape, dtype or placements.
_OPS = aten("""
    topk histc multinomial view.dtype embedding_dense_backward bucketize.Tensor
    div.Tensor_mode div.Scalar_mode div_.Tensor_mode div_.Scalar_mode _grouped_mm _scaled_mm
    linalg_cross linalg_lu_solve linalg_solve_triangular _linalg_solve_ex
""")

FIX = Fix(
    id="shape-cache-key",
    symptom="topk, histc and view(dtype) report the shape of an earlier call that had another k, bins or dtype",
    cause=(
        "The key of the sharding cache holds only the arguments that an op has registered, and these ops leave out one "
        "that the plan depends on. The result then has the first call's global shape around this call's local tensor."
    ),
    change=(
        "Each op registers the arguments that it left out, such as k of topk, bins of histc, num_samples of "
        "multinomial, the dtype of view, out_int32 of bucketize, rounding_mode of div, out_dtype of _scaled_mm and "
        "_grouped_mm, dim of linalg.cross and the flags of the linalg solvers."
    ),
    silent=True,
    affected=Releases("2.9"),
    patches=(Entry(CACHE_KEYS, "with_sizes_and_modes", _OPS),),
)
