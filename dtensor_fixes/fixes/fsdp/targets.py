"""Where the parts of `fully_shard` are, for the records."""

_PACKAGE = "torch.distributed.fsdp._fully_shard"

COLLECTIVES = f"{_PACKAGE}._fsdp_collectives"
GROUP = f"{_PACKAGE}._fsdp_param_group:FSDPParamGroup"
PARAM = f"{_PACKAGE}._fsdp_param:FSDPParam"
STATE = f"{_PACKAGE}._fsdp_state:FSDPState"
