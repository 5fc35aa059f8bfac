import logging

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.distributed.tensor.experimental import register_sharding

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.patching.record import OpPatch
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from dtensor_fixes.sharding.hook import planning_with


def test_every_operator_that_a_record_names_exists():
    patches = [patch for fix in CATALOG for patch in fix.patches if isinstance(patch, OpPatch)]
    names = {name for patch in patches for name in (*patch.ops, *patch.except_ops)}
    assert {name for name in names if not resolve_ops([name])} == set()


@pytest.mark.parametrize("name", ["aten.ad", "aten.add.Tnsor", "aten.add.int"])
def test_a_misspelt_operator_stands_for_nothing(name):
    assert resolve_ops([name]) == []


@isolated(fake=2)
def test_a_sound_plan_is_made_once_and_only_the_ops_own_rules_see_it():
    dtensor_fixes.revert()
    planned, asked = [], []

    def propagate(self, schema, stock=ShardingPropagator.propagate_op_sharding_non_cached):
        planned.append(schema.op)
        return stock(self, schema)

    def rule(name, **options):
        return {"name": name, "code": lambda plan, mesh_dim: asked.append(name), "stage": "Rule", **options}

    rules = [
        rule("overload", ops=("aten.sin.default",)),
        rule("other op", ops=("aten.cos",)),
        rule("any op"),
        rule("other ops", except_ops=("aten.sin",)),
        rule("other placement", concerns="Partial"),
    ]
    dispatcher, x = DTensor._op_dispatcher, DTensor.from_local(torch.ones(2), make_mesh(2), [Shard(0)])
    schema = dispatcher.unwrap_to_op_info(torch.ops.aten.sin.default, (x,), {}).schema
    planning_with(propagate, rules)(dispatcher.sharding_propagator, schema)
    assert (planned, asked) == ([torch.ops.aten.sin.default], ["overload", "any op"])


@isolated(fake=2)
def test_a_planner_sees_only_the_kind_of_op_that_it_concerns():
    dtensor_fixes.revert()
    asked = []

    def planner(concerns):
        def plan(propagate, schema):
            asked.append(concerns)
            return propagate(schema)

        return {"name": str(concerns), "code": plan, "stage": "Planner", "concerns": concerns}

    stock = ShardingPropagator.propagate_op_sharding_non_cached
    hook = planning_with(stock, [planner(None), planner("in-place"), planner("view")])
    dispatcher, x = DTensor._op_dispatcher, DTensor.from_local(torch.ones(2), make_mesh(2), [Shard(0)])
    for op, args, expected in [
        (torch.ops.aten.sin.default, (x,), [None]),
        (torch.ops.aten.sin_.default, (x,), [None, "in-place"]),
        (torch.ops.aten.view.default, (x, [4, 1]), [None, "view"]),
        (torch.ops.aten._unsafe_view.default, (x, [4, 1]), [None, "view"]),
    ]:
        asked.clear()
        hook(dispatcher.sharding_propagator, dispatcher.unwrap_to_op_info(op, args, {}).schema)
        assert asked == expected, op


@isolated(fake=2)
def test_the_fix_that_changes_a_plan_is_logged():
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("dtensor_fixes").addHandler(handler)
    logging.getLogger("dtensor_fixes").setLevel(logging.DEBUG)
    terms = DTensor.from_local(torch.ones(2), make_mesh(2), [Partial()])
    terms * 2
    assert messages == []
    terms.view(torch.int32)
    [message] = messages
    assert message.startswith("partial-cast: ") and "aten.view.dtype" in message and "mesh dimension 0" in message


@isolated(fake=2)
def test_revert_restores_torchs_tables_and_a_users_strategy_outlasts_ours():
    def tables():
        propagator = DTensor._op_dispatcher.sharding_propagator
        return {name: dict(table) for name, table in vars(propagator).items() if isinstance(table, dict)}

    patched = tables()
    dtensor_fixes.revert()
    stock = tables()
    dtensor_fixes.apply()
    assert tables().keys() == patched.keys() and tables() != stock
    dtensor_fixes.revert()
    assert tables() == stock

    dtensor_fixes.apply()
    op = torch.ops.aten.constant_pad_nd.default
    register_sharding(op)(lambda x, *_: [([Replicate()], [Replicate()])])
    theirs = tables()["op_strategy_funcs"][op]
    for switch in (dtensor_fixes.revert, dtensor_fixes.apply):
        switch()
        assert tables()["op_strategy_funcs"][op] is theirs


@isolated(gloo=4)
def test_a_rule_may_object_where_the_inputs_are_replicated_already():
    """The strategy shards them itself, as long as the other mesh dimension needs a redistribution."""
    mesh = make_mesh(2, 2)
    terms, images, weight = torch.randn(2, 3, 4, 1), torch.randn(2, 9, 4, 9), torch.randn(3, 3, 1, 9)
    options = [3], [1, 1], [0, 0], [1, 1], False, [0, 0], 3, [True] * 3
    gradients = torch.ops.aten.convolution_backward(
        DTensor.from_local(terms, mesh, [Partial(), Partial()]),
        distribute_tensor(images, mesh, [Shard(3), Replicate()]),
        distribute_tensor(weight, mesh, [Replicate(), Replicate()]),
        *options,
    )
    expected = torch.ops.aten.convolution_backward(4 * terms, images, weight, *options)
    torch.testing.assert_close([gradient.full_tensor() for gradient in gradients], list(expected))
