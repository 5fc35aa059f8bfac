import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._op_schema import OutputSharding
from torch.utils._python_dispatch import return_and_correct_aliasing


def following_in_place_reshapes(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def _dispatch_fast_path_python_tail(
        self: Any,
        op_call: torch._ops.OpOverload,
        args: tuple[Any, ...],
        kwargs: dict[str, object],
        compute_mesh: Any,
        output_sharding: OutputSharding,
        local_results: object,
        participating: bool,
        is_inplace_op: bool,
        is_out_variant_op: bool,
    ) -> object:
        if is_inplace_op and _reshapes_in_place(op_call) and output_sharding.output_spec is not None:
            args[0]._spec = output_sharding.output_spec
            return return_and_correct_aliasing(op_call, args, kwargs, args[0])
        return original(
            self,
            op_call,
            args,
            kwargs,
            compute_mesh,
            output_sharding,
            local_results,
            participating,
            is_inplace_op,
            is_out_variant_op,
        )

    return _dispatch_fast_path_python_tail


def _reshapes_in_place(op: torch._ops.OpOverload) -> bool:
    return torch.Tag.inplace_view in op.tags and op is not torch.ops.aten.detach_.default
