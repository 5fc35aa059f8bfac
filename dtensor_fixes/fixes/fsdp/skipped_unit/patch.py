from typing import Any

from dtensor_fixes.patching.effects import note_effect


def skip_if_never_gathered(self: Any) -> None:
    # The first all-gather makes the unsharded parameter.
    if not hasattr(self, "_unsharded_param"):
        if self.reduce_dtype is not None:
            note_effect("skipped-unit", "backward", "a unit that has not run is passed over")
        return
