from typing import Any

from dtensor_fixes.patching.effects import note_effect


def gather_again(self: Any) -> None:
    # The backward of a later forward pass may have resharded the group.
    group = self._fsdp_param_group
    if group is not None and not group.is_unsharded:
        note_effect("recompute-unshard", "recomputation", "the parameters are gathered again")
        group.unshard()
        group.wait_for_unshard()
