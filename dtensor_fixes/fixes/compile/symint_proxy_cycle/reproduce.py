"""A size computed with tracing off, as DTensor computes local shapes, can be used in traced arithmetic."""

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx, maybe_enable_thunkify

from dtensor_fixes.reproducers.harness import assert_same, isolated


def pad_to_four_times(x: torch.Tensor) -> torch.Tensor:
    with disable_proxy_modes_tracing():
        rows = x.size(0) * 2 // 2
    with maybe_enable_thunkify():  # as AOTAutograd traces
        gathered = rows * 4
        padding = gathered - gathered // 4
        return torch.cat([x, x.new_zeros(padding)])


@isolated()
def reproduce() -> None:
    traced = make_fx(pad_to_four_times, tracing_mode="symbolic")(torch.ones(3))
    x = torch.ones(5)
    assert_same(traced(x), torch.cat([x, torch.zeros(15)]))
