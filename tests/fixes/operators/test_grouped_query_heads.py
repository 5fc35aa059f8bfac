"""The lanes under tests/cuda_ops have the values. Here the rule itself is held to the heads that each rank gets."""

import itertools

import pytest
import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from dtensor_fixes.sharding.plans import Plan, contiguous_spec
from dtensor_fixes.sharding.stages import Stage
from dtensor_fixes.sharding.steps import steps_for

aten = torch.ops.aten


def is_rejected(op, query, key):
    [rule] = [step for step in steps_for(op)[Stage.REVIEW] if step.name == "grouped-query-heads"]
    inputs = [query, key, key]
    plan = Plan(OpSchema(op, tuple(inputs), {}), inputs, inputs, [query], [0, 1, 2])
    return any(rule.code(plan, mesh_dim) for mesh_dim in range(query.mesh.ndim))


def shards_of(heads, mesh_shape):
    shards = [heads]
    for ranks in mesh_shape:
        cut = []
        for shard in shards:
            length = -(-len(shard) // ranks)
            cut += [shard[rank * length : (rank + 1) * length] for rank in range(ranks)]
        shards = cut
    return shards


@isolated(fake=6)
def test_a_plan_is_rejected_just_if_some_rank_would_pair_other_heads():
    op = aten._scaled_dot_product_flash_attention.default
    for mesh in (make_mesh(6), make_mesh(3, 2), make_mesh(2, 3), make_mesh(1, 6)):
        for kv_heads, group in itertools.product(range(2, 20), range(1, 7)):
            needed = shards_of([head // group for head in range(kv_heads * group)], mesh.shape)
            held = [sorted(shard * group) for shard in shards_of(list(range(kv_heads)), mesh.shape)]
            query, key = (
                contiguous_spec(mesh, [Shard(1)] * mesh.ndim, (1, heads, 4, 8), torch.float32)
                for heads in (kv_heads * group, kv_heads)
            )
            assert is_rejected(op, query, key) == (needed != held), (mesh.shape, kv_heads, group)


@pytest.mark.parametrize("batch", [(), (2,), (2, 2)], ids=["3-D", "4-D", "5-D"])
@isolated(fake=2)
def test_the_composite_op_of_inference_mode(batch):
    """Torch takes most of a minute to derive its plan, so the plans are written out."""
    mesh, op, by_head = make_mesh(2), aten.scaled_dot_product_attention.default, Shard(len(batch))

    def spec(heads, placement):
        return contiguous_spec(mesh, [placement], (*batch, heads, 4, 8), torch.float32)

    assert is_rejected(op, spec(12, by_head), spec(3, by_head))
    assert is_rejected(op, spec(12, by_head), spec(2, Replicate()))
    assert not is_rejected(op, spec(12, by_head), spec(4, by_head))
    assert not is_rejected(op, spec(12, by_head), spec(1, Replicate()))
