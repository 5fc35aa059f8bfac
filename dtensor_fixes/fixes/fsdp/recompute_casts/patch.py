import functools
from typing import Any

from torch.distributed.fsdp._fully_shard._fsdp_common import _cast_fp_tensor
from torch.distributed.utils import _apply_to_tensors

from dtensor_fixes.patching.effects import note_effect


def cast_recomputed_inputs(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    # The recomputation must see the dtypes that the forward pass saw.
    if self._mp_policy.cast_forward_inputs and self._mp_policy.param_dtype:
        note_effect("recompute-casts", "recomputation", "the inputs are cast to param_dtype")
        cast_input = functools.partial(_cast_fp_tensor, self._mp_policy.param_dtype)
        args, kwargs = _apply_to_tensors(cast_input, (args, kwargs))


def cast_recomputed_output(self: Any, output: Any) -> None:
    if self._mp_policy.output_dtype is not None:
        note_effect("recompute-casts", "recomputation", "the output is cast to output_dtype")
        output = _apply_to_tensors(functools.partial(_cast_fp_tensor, self._mp_policy.output_dtype), output)
