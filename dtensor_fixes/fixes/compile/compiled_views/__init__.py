from dtensor_fixes.patching.record import Fix, Releases, Wrap

FIX = Fix(
    id="compiled-views",
    symptom="A compiled function cannot return a view of its DTensor input",
    errors=("as_strided not supported with DTensor", "aten.as_strided.default does not have a sharding strategy"),
    cause=(
        "AOTAutograd rebuilds an output that aliases an input, or another output, after the graph has run. It records "
        "no view operations for a tensor subclass and falls back to as_strided, which a sharded tensor cannot answer."
    ),
    change=(
        "Move the view operations that lead to such an output out of the graph before AOTAutograd sees it, and run "
        "them after the compiled code. The result is then the view that eager gives, with its placements and gradient."
    ),
    workaround="AOTAutograd still cannot replay a subclass's view. The graph is rewritten before it gets there.",
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#167074",),
    pinned_by=("test/distributed/tensor/test_dtensor_ops.py::dtensor_compiled_fails",),
    patches=(Wrap("torch._dynamo.backends.common:AotAutograd.__call__", by="with_views_replayed"),),
)
