import torch

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def shards_indexed_dim(plan: Plan, mesh_dim: int) -> bool:
    """Or one along which the values are broadcast."""
    target, *indices, values = plan.used
    dim, values_dim = sharded_dim(target, mesh_dim), sharded_dim(values, mesh_dim)
    if dim is None:
        return False
    indexed = sum(index.ndim if index.tensor_meta.dtype == torch.bool else 1 for index in indices)
    return dim < indexed or (values_dim is not None and is_known(values.shape[values_dim] != target.shape[dim]))
