"""Most faults here come from a user's wrong sharding rule or wrong claim, so they show on any release."""

import inspect
import runpy

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import register_sharding

import dtensor_fixes
from dtensor_fixes.auditing.tolerance import float32_epsilon
from dtensor_fixes.reproducers.harness import isolated, make_mesh, shared_folder

aten = torch.ops.aten


def here(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def rows(*shape, dtype=torch.float32):
    return distribute_tensor(torch.randn(shape).to(dtype), make_mesh(2), [Shard(0)])


def define_op(name, function, result):
    """An op with a rule that takes rows and claims `result`."""
    op = torch.library.custom_op(f"user::{name}", function, mutates_args=(), schema="(Tensor x) -> Tensor")
    op.register_fake(function)
    register_sharding(op._opoverload)(lambda x: [([result], [Shard(0)])])
    return op


def brief(result):
    return [(finding.op, finding.kind) for finding in result.findings]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
@isolated(gloo=2)
def test_a_wrong_rule_is_named_and_not_the_ops_after_it(dtype):
    running = define_op("running", lambda x: x.cumsum(0), Shard(0))
    total = define_op("total", lambda x: x.sum(0), Replicate())
    head = define_op("head", lambda x: x[:2].clone(), Shard(0))
    x = distribute_tensor(torch.arange(24).view(8, 3).to(dtype), make_mesh(2), [Shard(0)])
    with dtensor_fixes.audit() as result:
        (running(x) * 2).sum().full_tensor()
        (total(x) * 2 + 1).full_tensor()
        head(x).neg().abs()
    assert brief(result) == [
        ("user.running.default", "value"),
        ("user.total.default", "ranks-disagree"),
        ("user.head.default", "shape"),
    ]
    first = result.findings[0]
    assert (first.location, first.placements, first.error) == (here(-9), "[S(0)] -> [S(0)]", 26)


@isolated(gloo=2)
def test_a_backward_op_is_given_its_forward_line():
    x, scale = rows(4, 3).requires_grad_(), rows(4, 3)
    register_sharding(aten.sigmoid_backward.default)(lambda grad, y: [([Partial()], [Replicate(), Replicate()])])
    getattr(DTensor._op_dispatcher.sharding_propagator, "op_single_dim_strategy_funcs", {}).pop(
        aten.sigmoid_backward.default, None
    )
    with dtensor_fixes.audit() as result:
        y = x.sigmoid()
        (y * scale).sum().backward()
    assert [(each.op, each.location) for each in result.findings] == [("aten.sigmoid_backward.default", here(-2))]


@isolated(gloo=2)
def test_each_false_claim_is_reported_once_where_it_is_first_used():
    mesh, rank = make_mesh(2), dist.get_rank()
    unequal, another = (DTensor.from_local(torch.full((3,), 1.0 + rank), mesh, [Replicate()]) for _ in range(2))
    short = DTensor.from_local(torch.ones(2 - rank), mesh, [Shard(0)], shape=torch.Size([4]), stride=(1,))
    with dtensor_fixes.audit() as result:
        (unequal.detach() * 2).exp().sum().full_tensor()
        another.cos()
        short.sin().tanh()
    assert brief(result) == [
        ("aten.mul.Tensor", "ranks-disagree"),
        ("aten.cos.default", "ranks-disagree"),
        ("aten.sin.default", "shape"),
    ]
    assert result.findings[0].error == 1 and "(1,), not (2,), on rank 1" in result.findings[2].detail


@isolated(gloo=2)
def test_a_write_through_a_gathered_view_is_lost_on_stock():
    weight = rows(6, 3)
    with dtensor_fixes.disabled(), dtensor_fixes.audit() as result:
        weight[:, 1].fill_(2)
        weight[1:5][2].zero_()
        weight[2:4].normal_()
    assert brief(result) == [("aten.zero_.default", "lost-write"), ("aten.normal_.default", "lost-write")]


@isolated(gloo=2)
def test_a_fault_in_one_element_of_an_optimizers_list():
    mesh = make_mesh(2)
    weights = [distribute_tensor(torch.randn(n), mesh, [Replicate()]).requires_grad_() for n in (2, 3, 4)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    weights[1].grad = DTensor.from_local(torch.full((3,), 1.0 + dist.get_rank()), mesh, [Replicate()])
    with dtensor_fixes.audit() as result:
        torch.optim.SGD(weights, lr=0.1, foreach=True).step()
    assert brief(result) == [("aten._foreach_add_.List", "ranks-disagree")] and result.checked == 3
    assert result.findings[0].parameter == "param_groups[0]['params'][1]"


@pytest.mark.parametrize("foreach", [False, True])
@isolated(gloo=2)
def test_a_finding_on_an_optimizers_intermediate_result_names_the_parameter(foreach):
    mesh, model = make_mesh(2), torch.nn.Sequential(torch.nn.Linear(4, 6))
    model[0].weight = torch.nn.Parameter(distribute_tensor(torch.randn(6, 4), mesh, [Shard(0)]))
    model[0].bias = torch.nn.Parameter(rows(6))
    running = define_op("running", lambda x: x.cumsum(0) if x.ndim == 1 else x.clone(), Shard(0))

    class Optimizer(torch.optim.SGD):
        def step(self):
            params = self.param_groups[0]["params"]
            if foreach:
                doubled = torch._foreach_mul(params, 2)
                return list(map(running, doubled))
            for param in params:
                running(2 * param)

    with dtensor_fixes.audit() as result, torch.no_grad():
        Optimizer(model.parameters()).step()
    [finding] = result.findings
    assert finding.parameter == "0.bias" and "in the update of 0.bias" in str(finding)


@isolated(gloo=2)
def _write_script(path):
    weight = distribute_tensor(torch.full((6, 3), 12345.0), make_mesh(2), [Shard(0)]).t().contiguous().t()
    with dtensor_fixes.disabled(), dtensor_fixes.audit() as result:
        weight[1:5].mul_(2)
    result.findings[0].write_script(path if dist.get_rank() == 0 else shared_folder() / "script.py")


def test_the_script_shows_the_fault_without_the_package_or_the_data(tmp_path, monkeypatch):
    script = tmp_path / "show.py"
    _write_script(script)
    assert "dtensor_fixes" not in script.read_text() and "12345" not in script.read_text()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # Forks, where the script's own spawn would import torch three times.
    with dtensor_fixes.disabled(), pytest.raises(Exception, match="Tensor-likes are not close"):
        torch.multiprocessing.start_processes(runpy.run_path(script)["main"], (tmp_path,), 2, start_method="fork")


@isolated(gloo=2)
def test_tf32_is_allowed_for_only_where_it_is_switched_on():
    def product(x):
        weight = torch.arange(256.0).view(16, 16).sin()
        # Like cuBLAS, it takes a TF32 kernel for some shapes only: here for the whole, and not for a shard.
        return (x.view(torch.int32).bitwise_and(-(2**13)).view(torch.float32) if len(x) > 4 else x) @ weight

    right, wrong = define_op("right", product, Shard(0)), define_op("wrong", lambda x: product(x).cumsum(0), Shard(0))
    for precision, expected in [("highest", ["right", "wrong"]), ("high", ["wrong"])]:
        torch.set_float32_matmul_precision(precision)
        with dtensor_fixes.audit() as result:
            right(rows(8, 16)), wrong(rows(8, 16))
        assert brief(result) == [(f"user.{name}.default", "value") for name in expected]


@isolated()
def test_each_op_on_cuda_follows_its_own_tf32_setting():
    ops = [aten.addmm_.default, aten.convolution_backward.default, aten.add.Tensor]
    assert [float32_epsilon(op, "cuda") for op in ops] == [2**-23, 2**-10, 2**-23]
    torch.backends.cuda.matmul.allow_tf32 = True
    torch._C._set_cudnn_allow_tf32(False)  # torch's test utilities, once imported, forbid setting the attribute
    assert [float32_epsilon(op, "cuda") for op in ops] == [2**-10, 2**-23, 2**-23]


def _give_cuda_attention_a_wrong_cpu_rule():
    """Returns the library, which holds the kernel."""

    def attention(query, key, value, *args, **kwargs):
        scratch = torch.zeros(query.shape[:3]), *(torch.zeros((), dtype=torch.int64) for _ in range(2))
        return (query @ key.mT).softmax(-1) @ value, *scratch

    op, library = aten._scaled_dot_product_efficient_attention.default, torch.library.Library("aten", "IMPL")
    library.impl(op, attention, "CPU")
    by_position = [Shard(2), Shard(2), Replicate(), Replicate()], [Shard(2)] * 3 + [None] * 2
    register_sharding(op)(lambda *args, **kwargs: [by_position])
    getattr(DTensor._op_dispatcher.sharding_propagator, "op_single_dim_strategy_funcs", {}).pop(op, None)
    return library


@isolated(gloo=2)
def _write_script_for_cuda_attention(path):
    _library = _give_cuda_attention_a_wrong_cpu_rule()
    x = distribute_tensor(torch.randn(1, 2, 32, 8), make_mesh(2), [Shard(2)])
    with dtensor_fixes.disabled(), dtensor_fixes.audit() as result:
        aten._scaled_dot_product_efficient_attention(x, x, x, None, True)
    result.findings[0].write_script(path if dist.get_rank() == 0 else shared_folder() / "script.py")


@isolated()
def _run_script_for_cuda_attention(path):
    with pytest.raises(SystemExit, match="machine with a GPU"):
        runpy.run_path(path)
    _library = _give_cuda_attention_a_wrong_cpu_rule()
    script, written = runpy.run_path(path), torch.zeros(2)
    assert script["on_accelerator"](aten.add_.Scalar, "cpu", written, 1).tolist() == written.tolist() == [1, 1]
    assert script["program"](*torch.ones(3, 1, 2, 32, 8)).shape == (1, 2, 32, 8)


def test_the_script_of_a_cuda_only_op_borrows_the_kernel_of_a_gpu(tmp_path):
    _write_script_for_cuda_attention(tmp_path / "show.py")
    _run_script_for_cuda_attention(tmp_path / "show.py")
