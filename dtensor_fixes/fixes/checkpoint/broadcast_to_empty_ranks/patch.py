import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions

from dtensor_fixes.patching.effects import note_effect


def as_rank0_decides(original: bool, options: StateDictOptions | None) -> bool:
    return _agreed_optim_only(original, options)


def _agreed_optim_only(optim_only: bool, options: StateDictOptions | None) -> bool:
    """With broadcast_from_rank0, only rank 0 knows whether the model is loaded."""
    if options is None or not options.broadcast_from_rank0:
        return optim_only
    decision = [optim_only]
    dist.broadcast_object_list(decision, src=0)
    note_effect("broadcast-to-empty-ranks", "set_state_dict", "rank 0 says whether the model is loaded")
    return decision[0]
