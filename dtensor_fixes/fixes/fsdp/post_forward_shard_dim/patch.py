from typing import Any

from torch.distributed.fsdp._fully_shard._fsdp_param import ShardedState

from dtensor_fixes.patching.effects import note_effect


def is_reordered(original: bool, fsdp_param: Any) -> bool:
    return original and not _holds_flat_piece(fsdp_param)


def _holds_flat_piece(fsdp_param: Any) -> bool:
    """A post-forward shard is a run of the unsharded data, whichever dimension FSDP shards."""
    if fsdp_param.sharded_state != ShardedState.SHARDED_POST_FORWARD:
        return False
    note_effect("post-forward-shard-dim", "backward", "flat pieces of a parameter are gathered without reordering")
    return True
