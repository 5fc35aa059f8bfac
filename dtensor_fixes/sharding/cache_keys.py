"""Changes which of an op's arguments are part of the key that its plans are cached by."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

from dtensor_fixes.patching.ops import resolve_ops

Rekey = Callable[[torch._ops.OpOverload, RuntimeSchemaInfo], RuntimeSchemaInfo]


def cache_key_entries(rekey: Rekey, names: tuple[str, ...]) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    propagator = DTensor._op_dispatcher.sharding_propagator
    single_dim_infos = getattr(propagator, "op_to_schema_info_for_single_dim_strategy", {})
    planned = {*propagator.op_strategy_funcs, *propagator.op_to_rules}
    planned.update(getattr(propagator, "op_single_dim_strategy_funcs", ()))
    for op in planned.intersection(resolve_ops(names)) if names else planned:
        info = propagator.op_to_schema_info.get(op) or single_dim_infos.get(op) or RuntimeSchemaInfo()
        if (wanted := rekey(op, info)) != info:
            yield propagator.op_to_schema_info, op, wanted
