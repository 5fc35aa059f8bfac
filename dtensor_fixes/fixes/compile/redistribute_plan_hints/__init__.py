from dtensor_fixes.patching.anchors import START, argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SETUP = "torch.distributed.tensor._redistribute:DTensorRedistributePlanner.setup_cost_callbacks"

FIX = Fix(
    id="redistribute-plan-hints",
    symptom="Compiling a strided shard with dynamic shapes spends most of its time planning redistributions",
    cause=(
        "The graph planner, which every strided shard uses, builds a symbolic cost for each edge that it explores and "
        "then evaluates or guards on it. That happens for every candidate strategy of every op."
    ),
    change=(
        "Costs are computed from the hints of backed sizes. A cost only chooses between plans that give the same "
        "result, so it needs no guard."
    ),
    affected=Releases("2.11"),
    patches=(
        Edit(_SETUP, "take_size_hints", before=START),
        Edit(
            _SETUP,
            "cost_by_size_hints",
            replace=argument_of(call_of("DTensorSpec", using="dtensor_meta"), "tensor_meta"),
        ),
    ),
)
