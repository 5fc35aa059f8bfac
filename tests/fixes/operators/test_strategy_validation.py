"""Every option of our strategies, judged by torch's own `strategy_validation`.

That runs the op on local tensors with no DTensor dispatch, so it also sees the options that a plan rarely takes.
"""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from dtensor_fixes.sharding.kinds import MISSING_STRATEGIES, STRATEGIES
from dtensor_fixes.sharding.plans import named_arguments, replicated_spec_of
from dtensor_fixes.sharding.strategies import Option
from tests.fixes.operators.test_strategies import ACROSS_ROWS, INDEX
from tests.releases import needs_torch

pytestmark = needs_torch("2.12", "strategy_validation cannot run an op")

RANKS = 2
# Each takes `x` and `y` of 4 x 4 x 4 x 4.
ON_IMAGES = [
    lambda x, y: F.avg_pool2d(x, 2),
    lambda x, y: F.max_pool2d(x[0], 2),
    lambda x, y: F.pad(x, (1, 2, 0, 1), "reflect"),
    lambda x, y: F.scaled_dot_product_attention(x, y, y),
    lambda x, y: F.group_norm(x, 2, y[0, 0, 0], y[0, 0, 1]),
    lambda x, y: F.conv2d(x, y, y[0, 0, 0], padding=2),
    lambda x, y: F.conv2d(x, y[:, :2], y[0, 0, 0], padding=2, groups=2),
    lambda x, y: F.conv_transpose2d(x, y, y[0, 0, 0]),
    lambda x, y: x.detach().kthvalue(2, 1).values,
    lambda x, y: x.detach().median(2, keepdim=True).values,
    lambda x, y: x.detach().unfold(1, 2, 2),
    lambda x, y: torch.isin((x * 4).long(), INDEX),
    *(
        lambda x, y, mode=mode: F.embedding_bag(INDEX, x[0, 0], torch.tensor([0, 1]), mode=mode)
        for mode in ("sum", "mean", "max")
    ),
]


class RecordingCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = defaultdict(list)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls[op].append(tree_map_only(torch.Tensor, torch.clone, (args, kwargs or {})))
        return op(*args, **kwargs or {})


def sample_calls():
    """The arguments with which the programs call each op, forward and backward."""
    matrices, images = ([torch.rand(size).requires_grad_() for _ in range(2)] for size in ((4, 4), (4, 4, 4, 4)))
    with RecordingCalls() as recorded:
        results = [program(matrices[0], matrices[1].detach(), INDEX) for program in ACROSS_ROWS.values()]
        results += [program(*images) for program in ON_IMAGES]
        for result in filter(lambda each: each.requires_grad, results):
            result.backward(torch.randn_like(result))
    return recorded.calls


def our_strategies():
    for fix in CATALOG:
        if fix.id == "batch-norm-strategies":
            continue  # Most of its ops have no CPU kernel. tests/cuda_ops gives them one, and checks their values.
        for patch in fix.patches:
            if getattr(patch, "table", None) in (STRATEGIES, MISSING_STRATEGIES) and patch.by != "replicated_only":
                yield CATALOG.load(fix, patch.by), resolve_ops(patch.ops)


def objection(op, args, kwargs, option, mesh):
    """Why torch finds the option wrong; None if it is right."""
    from torch.distributed._local_tensor import LocalTensorMode
    from torch.distributed.tensor._ops import strategy_validation
    from torch.testing._internal.opinfo.core import SampleInput

    whole = named_arguments(op, args, kwargs)
    tensors = {name: value for name, value in whole.items() if isinstance(value, torch.Tensor)}
    results = tree_leaves(op(*args, **kwargs))
    placements = option.results if isinstance(option.results, tuple) else [option.results] * len(results)
    kept = [n for n, result in enumerate(results) if result is not None]

    def run_locally(*local_tensors):
        local = {**whole, **dict(zip(tensors, local_tensors))}
        # The sizes that the fixes amend in a plan.
        if "N" in local:
            local["N"] = len(local["input"])
        if local.get("groups", 1) > 1 and "weight" in option.inputs and option.inputs["weight"].is_shard():
            local["groups"] //= RANKS
        if local.get("bias_sizes"):
            local["bias_sizes"] = local["grad_output"].shape[1:2]
        local_results = tree_leaves(op(*list(local.values())[: len(args)], **{name: local[name] for name in kwargs}))
        return [local_results[n] for n in kept]

    first, *others = tensors.values()
    combination = [option.inputs.get(name, Replicate()) for name in tensors], [placements[n] for n in kept]
    with LocalTensorMode(frozenset(range(RANKS))):
        is_valid, reason = strategy_validation.validate_combination(
            run_locally,
            SampleInput(first, args=tuple(others)),
            list(tensors.items()),
            combination,
            [results[n] for n in kept],
            RANKS,
            mesh,
        )
    return None if is_valid else reason


@isolated(fake=RANKS)
def test_every_option_is_valid():
    mesh, calls, objections = make_mesh(RANKS), sample_calls(), []
    for strategy, ops in our_strategies():
        judged = 0
        for op, (args, kwargs) in [(each, call) for each in ops for call in calls[each]]:
            specs = tree_map_only(torch.Tensor, lambda each: replicated_spec_of(each, mesh), (args, kwargs))
            for option in strategy(named_arguments(op, *specs)):
                judged += 1
                if reason := objection(op, args, kwargs, option, mesh):
                    objections.append(f"{op} {option}: {reason}")
        assert judged, f"no sample reaches {strategy.__name__}"
    assert not objections, "\n".join(objections)


@isolated(fake=RANKS)
def test_the_oracle_objects_to_wrong_options():
    mesh, x = make_mesh(RANKS), torch.randn(4, 4)
    along_the_scan, of_terms = Option(Shard(1), {"self": Shard(1)}), Option(Partial(), {"self": Partial()})
    assert "Value mismatch" in objection(torch.ops.aten.cumprod.default, (x, 1), {}, along_the_scan, mesh)
    assert "Value mismatch" in objection(torch.ops.aten.hardswish.default, (x,), {}, of_terms, mesh)
