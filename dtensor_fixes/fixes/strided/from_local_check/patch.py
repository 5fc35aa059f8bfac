import functools
from collections.abc import Callable
from typing import Any

from torch.distributed._functional_collectives import _are_we_tracing

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.chunk_check import refuse_other_chunks


def checking_local_shape(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def checked(
        ctx: Any, local: Any, mesh: Any, placements: Any, run_check: bool, shape: Any = None, *rest: Any
    ) -> Any:
        result = forward(ctx, local, mesh, placements, run_check, shape, *rest)
        if run_check and shape and mesh.get_coordinate() is not None and not _are_we_tracing():
            note_effect(
                "from-local-check", "from_local", f"the ranks compare their local shapes with those of {placements}"
            )
            refuse_other_chunks(local, result._spec, "from_local")
        return result

    return checked
