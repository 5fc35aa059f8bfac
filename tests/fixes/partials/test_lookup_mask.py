import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out

USES = {
    "e + e": lambda e: e + e,
    "cat": lambda e: torch.cat([e, e], -1),
    "a view and then e": lambda e: e.transpose(0, 1).sin().sum() + e,
    "e * e": lambda e: e * e,
    "e + 1": lambda e: e + 1,
    "in place": lambda e: e.relu_(),
    "a slice": lambda e: e[1:, :2],
}


@isolated(gloo=3)
def test_a_result_is_used_twice():
    mesh = make_mesh(3)
    ids = laid_out(mesh, torch.tensor([[0, 5, 7], [1, 6, 2]]))
    for name, use in USES.items():

        def program(table, use=use):
            return use(F.embedding(ids[0] if type(table) is type(ids[0]) else ids[1], table))

        check_with_gradient(name, program, laid_out(mesh, torch.randn(8, 4), Shard(0)))


@isolated(gloo=2)
def test_lookups_of_one_shape_are_pending_together():
    def program(table, first, second, bias):
        rows = F.embedding(first, table), F.embedding(second, table)
        return rows[0].sin() + (rows[1] + bias) + rows[0]

    mesh = make_mesh(2)
    ids = [laid_out(mesh, torch.tensor(each)) for each in ([0, 5, 7], [6, 1, 2])]
    check("two lookups", program, laid_out(mesh, torch.randn(8, 4), Shard(0)), *ids, laid_out(mesh, torch.randn(4)))


@isolated(gloo=2)
def test_a_use_of_the_result_takes_no_more_collectives_than_on_stock():
    mesh = make_mesh(2)
    table, ids = laid_out(mesh, torch.randn(8, 4), Shard(0))[0], laid_out(mesh, torch.tensor([0, 5]))[0]
    for use in (lambda e: e, lambda e: e * 2, torch.clone):
        _, patched = with_collectives(lambda use=use: use(F.embedding(ids, table)).full_tensor())
        with dtensor_fixes.disabled():
            assert patched == with_collectives(lambda use=use: use(F.embedding(ids, table)).full_tensor())[1]


@isolated(fake=2)
def test_it_is_listed_only_where_stock_could_fail():
    def details():
        return [effect.detail for effect in dtensor_fixes.effects() if effect.id == "lookup-mask"]

    mesh = make_mesh(2)
    table, ids = laid_out(mesh, torch.randn(8, 4), Shard(0))[0], laid_out(mesh, torch.tensor([0, 5]))[0]
    for _ in range(2):
        rows = F.embedding(ids, table)
        rows.full_tensor()
    assert details() == []
    rows.full_tensor()
    assert details() == ["a lookup's result is reduced after stock has lost its mask"]
    F.embedding(ids, table), F.embedding(ids, table)
    assert details()[1].startswith("precaution: ")
