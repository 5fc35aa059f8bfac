import dataclasses

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding


def with_placements_kept(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    source = schema.args_schema[0]
    if source.ndim != 1 or sharding.output_spec.placements == source.placements:
        return sharding
    result = DTensorSpec(source.mesh, source.placements, sharding.output_spec.tensor_meta)
    return dataclasses.replace(sharding, output_spec=result)
