from dtensor_fixes.patching.anchors import argument_of, branch_on, call_of, statement_calling, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_LOAD = "torch.distributed.checkpoint.state_dict:_load_model_state_dict"

FIX = Fix(
    id="unreported-missing-keys",
    symptom="A full state dict that lacks weights loads as if it were complete",
    silent=True,
    cause=(
        "set_model_state_dict shards the loaded tensors into a dict of the model's own, and hands all of that to "
        "load_state_dict. So a missing weight is loaded from itself. With broadcast_from_rank0 and a compiled model, "
        "rank 0 alone raises, and leaves the others waiting."
    ),
    change=(
        "load_state_dict gets only what was given, so every rank reports the missing keys, or raises with strict=True. "
        "A strict load without broadcast_from_rank0 still accepts a tied weight under one of its names, and with "
        "ignore_frozen_params the absence of a frozen one."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#153350",),
    patches=(
        Edit(_LOAD, "drop_keys_not_given", before=statement_calling("_distribute_state_dict")),
        Edit(_LOAD, "drop_keys_of_other_ranks", before=statement_calling("_broadcast_state_dict")),
        Edit(_LOAD, "always", replace=argument_of(call_of("_broadcast_state_dict"), "strict")),
        Edit(_LOAD, "unless_others_wait", replace=value_of(branch_on("strict"))),
    ),
)
