from typing import Any

from torch.distributed.checkpoint.planner import SavePlan, SavePlanner

from dtensor_fixes.patching.effects import note_effect


def hold_plan_until_accepted(self: Any, plan: SavePlan) -> None:
    note_effect("stale-save-plan", "checkpoint", "the plan is cached once it is accepted")
    # If this save fails, nothing says which plan the coordinator has, so the next must send its own.
    SavePlanner._cached_save_plan.pop(self._cached_plans_key, None)
    self._unaccepted_plan = plan


def cache_accepted_plan(self: Any) -> None:
    if accepted_plan := vars(self).pop("_unaccepted_plan", None):
        SavePlanner._cached_save_plan[self._cached_plans_key] = accepted_plan
