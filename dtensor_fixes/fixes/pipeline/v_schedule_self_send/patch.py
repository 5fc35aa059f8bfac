from typing import Any

import torch
import torch.distributed as dist

from dtensor_fixes.patching.effects import note_effect


def with_other_ranks_only(original: list[dist.P2POp], self: Any) -> list[dist.P2POp]:
    return _without_ops_that_gloo_refuses(original, self)


def _without_ops_that_gloo_refuses(ops: list[dist.P2POp], stage: Any) -> list[dist.P2POp]:
    if torch.device(stage.device).type != "cpu":
        return ops
    with_others = [op for op in ops if op.group_peer != stage.group_rank]
    if len(with_others) < len(ops):
        note_effect("v-schedule-self-send", "pipeline", "a rank does not connect to itself")
    return with_others
