import logging
import sys

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.distributed.tensor.experimental import register_sharding

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.patching.record import Entry
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from dtensor_fixes.sharding.pipeline import planning_in_steps
from dtensor_fixes.sharding.stages import Stage
from dtensor_fixes.sharding.steps import STEPS, PipelineStep
from tests.releases import TORCH, needs_torch


def test_every_operator_that_a_record_names_exists():
    patches = [patch for fix in CATALOG for patch in fix.patches if isinstance(patch, Entry)]
    names = {name for patch in patches for name in (*patch.ops, *getattr(patch, "except_ops", ()))}
    not_yet_there = {"aten._foreach_powsum.Scalar"} if TORCH < (2, 11) else set()
    assert {name for name in names if not resolve_ops([name])} == not_yet_there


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

    aten = torch.ops.aten
    rules = {
        "1 overload": {"ops": [aten.sin.default]},
        "2 other op": {"ops": [aten.cos]},
        "3 any op": {},
        "4 other ops": {"except_ops": [aten.sin]},
        "5 other placement": {"concerns": "Partial"},
    }
    for name, options in rules.items():
        STEPS[name] = PipelineStep(name, Stage.REVIEW, lambda plan, mesh_dim, name=name: asked.append(name), **options)
    dispatcher, x = DTensor._op_dispatcher, DTensor.from_local(torch.ones(2), make_mesh(2), [Shard(0)])
    schema = dispatcher.unwrap_to_op_info(torch.ops.aten.sin.default, (x,), {}).schema
    planning_in_steps(propagate)(dispatcher.sharding_propagator, schema)
    assert (planned, asked) == ([torch.ops.aten.sin.default], ["1 overload", "3 any op"])


def calls_into_the_package(function):
    calls = []
    sys.setprofile(lambda frame, event, argument: event == "call" and calls.append(frame.f_code))
    function()
    sys.setprofile(None)
    return [code.co_name for code in calls if code.co_filename.startswith(dtensor_fixes.__path__[0])]


@needs_torch("2.10", "dispatch is in Python, and asks for reroutes on every call")
@isolated(fake=2)
def test_a_warm_op_makes_no_call_into_the_package():
    dtensor_fixes.revert("spec-construction")  # Where torch makes a spec, it stands in for slower code of torch's.
    x = DTensor.from_local(torch.ones(4, 6), make_mesh(2), [Shard(0)])
    for op in (lambda: x + x, lambda: x[:, 1:3], lambda: x.view(8, 2, 3), lambda: x.mul_(2), lambda: x.t() @ x):
        op()
        assert calls_into_the_package(op) == []


@isolated(fake=2)
def test_a_warm_fallback_is_not_planned_again():
    x = DTensor.from_local(torch.ones(4, 6), make_mesh(2), [Shard(0)])
    for is_planned in (True, False):
        assert ("propagate_op_sharding_non_cached" in calls_into_the_package(x.nonzero)) == is_planned


@isolated(fake=2)
def test_a_step_runs_once_however_many_fixes_bring_its_stage():
    x, seen = DTensor.from_local(torch.ones(4, 6), make_mesh(2), [Shard(0)]), []
    x[1]
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    x[1]
    sys.setprofile(None)
    assert seen.count("redistribute_local_args") == seen.count("prepare") == 1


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
