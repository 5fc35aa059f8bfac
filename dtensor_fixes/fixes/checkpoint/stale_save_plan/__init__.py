from dtensor_fixes.patching.anchors import assignment_to, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_PLANNER = "torch.distributed.checkpoint.default_planner:DefaultSavePlanner"

FIX = Fix(
    id="stale-save-plan",
    symptom="With enable_plan_caching, the save after a failed one leaves out the entries that are new",
    silent=True,
    cause=(
        "A rank caches its plan before the coordinator has seen it. If that save fails, the next one reports the "
        "plan as unchanged, and the coordinator answers with the one before."
    ),
    change="A plan is cached once the coordinator has accepted it.",
    affected=Releases("2.9", "2.11"),
    patches=(
        Edit(
            f"{_PLANNER}.create_local_plan",
            "hold_plan_until_accepted",
            replace=assignment_to("SavePlanner._cached_save_plan[self._cached_plans_key]"),
        ),
        Edit(f"{_PLANNER}.finish_plan", "cache_accepted_plan", after=statement_calling("_finish_plan_with_caching")),
    ),
)
