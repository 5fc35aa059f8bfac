"""The foreach and fused ops, which treat each element of their lists by itself. Records use them: no torch here."""

from dtensor_fixes.patching.record import aten

_UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal round "
    "rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
)
# By their overloads, so as to leave out those with `out=`.
_ELEMENTWISE = {
    _UNARY: "default",
    "add div mul": "List Scalar ScalarList Tensor",
    "clamp_max clamp_min lerp maximum minimum pow sub": "List Scalar ScalarList",
    "addcdiv addcmul": "Scalar ScalarList",
}

LIST_OPS = (
    *(
        f"aten._foreach_{name}{in_place}.{overload}"
        for names, overloads in _ELEMENTWISE.items()
        for name in names.split()
        for overload in overloads.split()
        for in_place in ("", "_")
    ),
    *aten("_foreach_copy_ _foreach_zero_ _foreach_max.default _foreach_norm.Scalar _foreach_powsum.Scalar"),
    *aten("_fused_adagrad_ _fused_adam_ _fused_adamw_ _fused_sgd_"),
)
