import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.tracing import compiles_for_every_rank


def keeping_the_mesh(original: Callable[..., None]) -> Callable[..., None]:
    """The example of a subclass is dropped here, and with it the only record of a DTensor's mesh."""

    @functools.wraps(original)
    def make_runtime_safe(self: Any) -> None:
        api = sys.modules.get("torch.distributed.tensor")
        # A graph for every rank must not keep the mesh of the one that compiled it.
        if api is not None and isinstance(self.original_subclass, api.DTensor) and not compiles_for_every_rank():
            mesh = self.original_subclass.device_mesh
            # While tracing, a mesh can be a stand-in.
            self.dtensor_mesh = getattr(mesh, "real_obj", mesh)
        original(self)

    return make_runtime_safe


def distributing_plain_zeros(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def process_runtime_tangent(x: Any, meta: Any, *args: Any, **kwargs: Any) -> Any:
        if type(x) is torch.Tensor and (mesh := getattr(meta, "dtensor_mesh", None)) is not None:
            # Unlike an `if`, this does not wait for the device.
            torch._assert_async(~x.any(), "The gradient of a compiled function's DTensor output must be a DTensor.")
            note_effect("unused-output-gradient", "backward", "the zero gradient of an unused output is distributed")
            # As a replicated tensor, which is then cut to the expected placements.
            x = meta.original_subclass_type.from_local(x, mesh, run_check=False)
        return original(x, meta, *args, **kwargs)

    return process_runtime_tangent
