from dtensor_fixes.patching.anchors import argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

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
        Edit(
            "torch.distributed.tensor._redistribute:DTensorRedistributePlanner.setup_cost_callbacks",
            "cost_by_size_hints",
            replace=argument_of(call_of("DTensorSpec"), "tensor_meta"),
        ),
    ),
)
