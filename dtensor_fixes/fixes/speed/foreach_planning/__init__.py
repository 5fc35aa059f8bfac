from dtensor_fixes.patching.record import Entry, Fix, attributes
from dtensor_fixes.sharding.kinds import CLEARING_OWN_PLANS, DISPATCHER, HANDLERS, NATIVE_DISPATCH, PROPAGATOR
from dtensor_fixes.sharding.list_ops import LIST_OPS

_SLOW_PATH = "_propagate_op_sharding_dispatch_slow_path _dispatch_get_local_results_slow_path"
_HANDLER = Entry(HANDLERS, "dispatch_by_element", LIST_OPS)
_HANDLER.reads += (
    *attributes(DISPATCHER, f"unwrap_to_op_info wrap _allow_implicit_replication {_SLOW_PATH}"),
    *attributes(PROPAGATOR, "op_to_schema_info propagate_op_sharding propagate_op_sharding_non_cached"),
)

FIX = Fix(
    id="foreach-planning",
    symptom="An optimizer's first step takes seconds, as does any step with another set of gradients",
    cause=(
        "A foreach or fused op is planned element by element, and the plan is cached for the lists as a whole. A warm "
        "call still builds a key from every tensor. On some releases that key holds the step size, so the cache grows."
    ),
    change=(
        "An op that works in place on lists with the same placements, none of them Partial, runs with no plan. Any "
        "other is planned once for each kind of element."
    ),
    affected=NATIVE_DISPATCH,
    reports=("pytorch/pytorch#134191", "NVIDIA-NeMo/Automodel#2888"),
    patches=(_HANDLER, CLEARING_OWN_PLANS),
    landmarks=(f"{DISPATCHER}._dispatch_fast_path_python_tail",),
)
