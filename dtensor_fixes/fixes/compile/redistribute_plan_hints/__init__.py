from dtensor_fixes.patching.record import Decorate, Fix, Releases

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
    patches=(Decorate("torch.distributed.tensor._redistribute:get_redistribute_planner", by="costing_by_size_hints"),),
    witnesses=("torch.distributed.tensor._redistribute:DTensorRedistributePlanner.__init__",),
)
