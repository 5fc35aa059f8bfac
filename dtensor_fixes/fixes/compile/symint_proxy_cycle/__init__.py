from dtensor_fixes.patching.anchors import branch_on, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

_MODULE = "torch.fx.experimental.proxy_tensor"

FIX = Fix(
    id="symint-proxy-cycle",
    symptom="Compiling the backward of a redistribution with dynamic shapes ends in a RecursionError",
    errors=("RecursionError: maximum recursion depth exceeded", "Cycle while computing the proxy"),
    cause=(
        "DTensor computes sizes with tracing off, and the tracer later resolves such a SymInt through the newest "
        "traced value with the same symbol. That value can be derived from the SymInt itself: the gathered size 4*s, "
        "divided by 4, is s again. Its lazy proxy then depends on itself."
    ),
    change=(
        "A symbol resolves to the first value that provided it, normally a graph input, which cannot depend on "
        "anything traced later."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(
            f"{_MODULE}:set_proxy_slot",
            "keep_first_provider",
            replace=value_of(branch_on("Symbol")),
            reads=attributes(f"{_MODULE}:PythonKeyTracer", "sympy_expr_tracker"),
        ),
        Edit(f"{_MODULE}:set_proxy_slot", "note_kept_provider", before=branch_on("Symbol")),
    ),
    landmarks=(f"{_MODULE}:get_proxy_slot",),
)
