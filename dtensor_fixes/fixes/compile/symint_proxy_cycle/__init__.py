from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes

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
        Decorate(
            "torch.fx.experimental.proxy_tensor:set_proxy_slot",
            by="keeping_first_provider",
            reads=attributes("torch.fx.experimental.proxy_tensor:PythonKeyTracer", "sympy_expr_tracker"),
        ),
    ),
    landmarks=("torch.fx.experimental.proxy_tensor:get_proxy_slot",),
)
