import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh, refusal


def three_outputs(x):
    return x.tanh(), x * x, x.sum(0)


@isolated(gloo=2)
def test_gradients_through_any_one_output():
    mesh = make_mesh(2)
    for placement, dynamic in [(Shard(0), False), (Shard(1), True), (Replicate(), False)]:
        function = compiled(three_outputs, dynamic=dynamic)
        for used in range(3):
            plain = torch.randn(5, 4, requires_grad=True)
            x = distribute_tensor(plain.detach(), mesh, [placement]).requires_grad_()
            three_outputs(plain)[used].sum().backward()
            function(x)[used].full_tensor().sum().backward()
            assert_same(x.grad, plain.grad, f"output {used} of {placement}")


@isolated(fake=2)
def test_zeros_take_no_collective_and_any_other_plain_gradient_is_refused():
    function = compiled(three_outputs)
    x = distribute_tensor(torch.randn(4, 3), make_mesh(2), [Shard(0)], src_data_rank=None).requires_grad_()
    used = function(x)[0]
    with CommDebugMode() as collectives:
        used.backward(torch.ones_like(used))
    assert collectives.get_total_counts() == 0
    with refusal(RuntimeError, match="must be a DTensor"):
        function(x)[0].backward(torch.ones(4, 3))
