"""Eager redistribution from and to interleaved shards: the select, gather and order fixes together."""

import itertools

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.releases import needs_torch
from tests.strided_oracle import chunks_of, cut_by_chunk, interleaved, left_to_right, numbered, strided

pytestmark = needs_torch("2.11", "interleaved shards cannot be redistributed")


def test_selected_shards_match_chunk_and_are_copies():
    for size, factor, rank, dim in itertools.product([0, 1, 9, 23, 24], [1, 2, 3], range(4), [0, 1]):
        full = numbered(size, 2).movedim(0, dim)
        shard = strided(dim, factor)._select_split_tensor(full, 4, rank, with_padding=False)
        assert_same(shard, cut_by_chunk(full, 4, rank, factor, dim))
        assert shard.is_contiguous()
        assert not shard.numel() or shard.untyped_storage().data_ptr() != full.untyped_storage().data_ptr()
        padded = strided(dim, factor)._select_split_tensor(full, 4, rank)
        assert padded.size(dim) == sum(chunks_of(group, 4, dim)[0].size(dim) for group in full.chunk(factor, dim))


@isolated(gloo=4)
def test_gathering_restores_every_size():
    mesh = make_mesh(4)
    for size, factor, dim in itertools.product([0, 1, 5, 9, 23, 24], [2, 3, 7], [0, 1, 2]):
        full = numbered(size, 2, 3).movedim(0, dim).contiguous()
        gathered = interleaved(full, mesh, [strided(dim, factor)]).full_tensor()
        assert_same(gathered, full, f"{size=} {factor=} {dim=}")
        assert gathered.is_contiguous()


@isolated(gloo=4)
def test_nested_layouts_reach_each_other():
    mesh = make_mesh(2, 2)
    layouts = [
        [Replicate(), Shard(0)],
        [strided(0, 3), Replicate()],
        [Replicate(), strided(0, 3)],
        [Shard(0), strided(0, 3)],
        [strided(0, 3), Shard(0)],
        [strided(0, 3), strided(1, 2)],
    ]
    for shape, (source, target) in itertools.product([(24, 4), (13, 5)], itertools.permutations(layouts, 2)):
        full = numbered(*shape)
        moved = interleaved(full, mesh, source).redistribute(placements=target)
        assert_same(moved.to_local(), left_to_right(full, mesh, target), f"{shape} {source} to {target}")


@isolated(fake=6)
def test_under_local_tensor_mode():
    from torch.distributed._local_tensor import LocalTensorMode

    with LocalTensorMode(6):
        mesh, full = make_mesh(3, 2), numbered(13, 2)
        for placements in ([strided(0, 2), Shard(0)], [Shard(0), strided(0, 3)]):
            x = distribute_tensor(full, mesh, placements, src_data_rank=None)
            assert torch.equal(x.full_tensor(), full), placements
            again = x.redistribute(placements=[Replicate(), Replicate()]).redistribute(placements=placements)
            assert torch.equal(again.to_local(), x.to_local()), placements


@isolated(fake=4)
def test_the_order_is_listed_only_as_a_precaution_and_not_for_fsdp_over_tp():
    def details_after_gathering(rows, placements):
        distribute_tensor(numbered(rows, 2), make_mesh(2, 2), placements, src_data_rank=None).full_tensor()
        return [effect.detail for effect in dtensor_fixes.effects() if effect.id == "strided-redistribute-order"]

    assert details_after_gathering(8, [strided(0, 2), Shard(0)]) == []
    assert details_after_gathering(7, [strided(0, 2), Shard(0)]) == []
    [detail] = details_after_gathering(24, [Shard(0), strided(0, 3)])
    assert detail.startswith("precaution: ")


@needs_torch("2.13", "a split factor is always an int")
@isolated(fake=4)
def test_a_split_factor_that_depends_on_data_is_taken_to_interleave():
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
    from torch.distributed.tensor._redistribute import _gen_transform_infos_non_cached
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    shape_env, mesh, meta = ShapeEnv(), make_mesh(2, 2), TensorMeta(torch.Size([24]), (1,), torch.float32)
    factor = shape_env.create_unbacked_symint()
    torch._check(factor >= 1)
    shape_env.var_to_hint_override[factor.node.expr] = 3
    source = DTensorSpec(mesh, (Shard(0), strided(0, factor)), meta, use_strided_shard_as_shard_order=False)
    steps = _gen_transform_infos_non_cached(source, DTensorSpec(mesh, (Replicate(), Replicate()), meta))
    assert [step.mesh_dim for step in steps] == [1, 0]
