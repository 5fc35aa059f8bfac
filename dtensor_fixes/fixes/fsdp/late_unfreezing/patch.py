from typing import Any

from dtensor_fixes.patching.effects import note_effect


def find_missing_dtypes(self: Any, fsdp_params_with_grad: list[Any]) -> None:
    # Every parameter was frozen at lazy initialization, which left these unset.
    if self._orig_dtype is None and len({fsdp_param.orig_dtype for fsdp_param in fsdp_params_with_grad}) == 1:
        note_effect("late-unfreezing", "backward", "a unit that was frozen follows its mixed precision policy")
        self._orig_dtype = fsdp_params_with_grad[0].orig_dtype
        self._reduce_dtype = fsdp_params_with_grad[0].reduce_dtype
