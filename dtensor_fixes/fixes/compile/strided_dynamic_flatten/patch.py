import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._ops._view_ops import Flatten
from torch.distributed.tensor.placement_types import Shard

from dtensor_fixes.geometry import Integer, depends_on_data
from dtensor_fixes.patching.effects import note_effect


def specializing_split_factor(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def _rewrite_plain_shard(
        self: Any,
        p: Shard,
        mesh_dim: int,
        placements: Any,
        strided_shard_claimed_dims: Any,
        local_tensor_shapes: list[Integer],
        input_to_output_tensor_dims: dict[int, list[int]],
    ) -> Any:
        sizes = list(local_tensor_shapes)
        for output_dim in input_to_output_tensor_dims[p.dim]:
            if isinstance(rule := self.rule[output_dim], Flatten):
                # The dimensions flattened in front of the sharded one multiply to the split factor.
                for dim in range(rule.input_dims[0].input_dim, p.dim):  # type: ignore[attr-defined]
                    if isinstance(sizes[dim], torch.SymInt):
                        note_effect(
                            "strided-dynamic-flatten",
                            "flatten",
                            f"dimension {dim} is made static, as the split factor of {p!r}",
                        )
                    # Fixing the global size too makes it a constant in every expression derived from it.
                    _specialized_if_backed(self.global_input_shape[dim])
                    sizes[dim] = _specialized_if_backed(sizes[dim])
        return original(self, p, mesh_dim, placements, strided_shard_claimed_dims, sizes, input_to_output_tensor_dims)

    return _rewrite_plain_shard


def _specialized_if_backed(size: Integer) -> Integer:
    """`int` of a SymInt guards on its value."""
    return int(size) if isinstance(size, torch.SymInt) and not depends_on_data(size) else size
