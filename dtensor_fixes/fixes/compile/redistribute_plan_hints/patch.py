import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import TensorMeta


def costing_by_size_hints(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_redistribute_planner(device_mesh: DeviceMesh, dtensor_meta: TensorMeta) -> Any:
        # The planner uses this shape for costs alone; the shapes in a plan come from the specs.
        shape = torch.Size([_hint_if_backed(size) for size in dtensor_meta.shape])
        return original(device_mesh, dtensor_meta._replace(shape=shape))

    return get_redistribute_planner


def _hint_if_backed(size: Any) -> Any:
    hint = getattr(size.node, "hint", None) if isinstance(size, torch.SymInt) else None
    return size if hint is None else hint
