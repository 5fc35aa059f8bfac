import dataclasses

from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.sharding.plans import plans_of, with_placements


def with_dims_kept(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    [plan] = plans_of(schema, sharding)
    [used], [result] = plan.used, plan.outputs
    if not plan.argument("keepdim") or result.placements == used.placements:
        return sharding
    if any(placement.is_partial() for placement in result.placements):
        return sharding  # a strategy that reduces across shards is not the one with this fault
    return dataclasses.replace(sharding, output_spec=with_placements(result, used.placements))
