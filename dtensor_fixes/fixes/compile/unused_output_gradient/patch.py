import sys
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.tracing import compiles_for_every_rank


def keep_mesh(self: Any) -> None:
    # The example is the only record of a DTensor's mesh. A graph for every
    # rank must not keep the mesh of the one that compiled it.
    api = sys.modules.get("torch.distributed.tensor")
    if api is not None and isinstance(self.original_subclass, api.DTensor) and not compiles_for_every_rank():
        mesh = self.original_subclass.device_mesh
        # While tracing, a mesh can be a stand-in.
        self.dtensor_mesh = getattr(mesh, "real_obj", mesh)


def distribute_zeros(x: Any, meta: Any) -> None:
    # Autograd fills in the gradient of an unused output with plain zeros.
    mesh = getattr(meta, "dtensor_mesh", None)
    if mesh is not None and type(x) is torch.Tensor:
        # Unlike an `if`, this does not wait for the device.
        torch._assert_async(~x.any(), "The gradient of a compiled function's DTensor output must be a DTensor.")
        note_effect("unused-output-gradient", "backward", "the zero gradient of an unused output is distributed")
        # As a replicated tensor, which is then cut to the expected placements.
        x = meta.original_subclass_type.from_local(x, mesh, run_check=False)
