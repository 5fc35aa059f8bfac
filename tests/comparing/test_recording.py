"""Recording leaves the job alone, and takes whatever optimizers and tensors it has."""

import gc
import sys
import threading

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters
from torch.distributed.tensor import DTensor, Partial, Replicate

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh, shared_folder
from tests.comparing.jobs import (
    Model,
    assert_agree,
    batch,
    compare,
    compare_text,
    first_difference,
    loss_of,
    recorded,
    train,
    with_fsdp,
    with_tp,
)


@isolated(gloo=2)
def test_results_and_random_state_keep_their_bits_and_no_collective_is_added():
    def outcome(context):
        model = with_tp(Model(), make_mesh(2)).append(nn.Dropout())
        with context:
            train(model, steps=range(4))
        weights = [getattr(weight, "_local_tensor", weight) for weight in model.parameters()]
        return [*weights, torch.get_rng_state(), torch.tensor(dist.group.WORLD._get_sequence_number_for_group())]

    *plain, before = outcome(torch.enable_grad())
    *_, between = outcome(torch.enable_grad())
    *observed, after = outcome(dtensor_fixes.record(shared_folder() / "run"))
    assert all(map(torch.equal, plain, observed))
    assert after - between == between - before > 0


@isolated()
def test_a_compiled_step_is_recorded_and_filled_with_no_more_graphs_or_breaks():
    def compile_and_train(context):
        torch._dynamo.reset()
        counters.clear()
        model, backend = Model(nn.Embedding(37, 8), nn.Linear(8, 37)), CompileCounter()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        @torch.compile(backend=backend, fullgraph=True)
        @torch.autocast("cpu")
        def forward(tokens):
            return loss_of(model(tokens), tokens)

        @torch.compile(backend=backend)
        def update():
            optimizer.step()

        with context:
            for step in range(4):
                forward(batch(step)).backward()
                update()
                optimizer.zero_grad()
        return backend.frame_count, backend.op_count, sum(counters["graph_break"].values())

    folder = shared_folder()
    plain = compile_and_train(torch.enable_grad())
    observed = compile_and_train(dtensor_fixes.record(folder / "compiled", same_init=True))
    assert observed[:2] == plain[:2] and observed[2] <= plain[2]
    model = Model(nn.Embedding(37, 8), nn.Linear(8, 37))
    recorded(folder / "eager", model, [torch.optim.SGD(model.parameters(), 0.1)], same_init=True)
    assert_agree(folder / "eager", folder / "compiled", parameters=3)


@isolated()
def test_a_closure_a_scaler_a_frozen_collector_and_optimizers_in_backward():
    folder = shared_folder()
    recorded(folder / "plain", Model())

    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    gc.freeze()
    with dtensor_fixes.record(folder / "closure"):
        for step in range(3):
            optimizer.step(lambda step=step: loss_of(model(batch(step)), batch(step)).backward())
            optimizer.zero_grad()
    assert_agree(folder / "plain", folder / "closure")

    model, scaler = Model(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with dtensor_fixes.record(folder / "scaler"):
        for step in range(3):
            scaler.scale(loss_of(model(batch(step)), batch(step))).backward()
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    assert_agree(folder / "plain", folder / "scaler")

    model = Model()
    optimizers = {weight: torch.optim.AdamW([weight]) for weight in model.parameters()}
    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(lambda weight: optimizers[weight].step())
    with dtensor_fixes.record(folder / "in_backward"):
        for step in range(4):
            loss_of(model(batch(step)), batch(step)).backward()
            model.zero_grad()
    assert_agree(folder / "plain", folder / "in_backward")


@isolated()
def test_two_models_with_the_same_names_and_a_tensor_outside_both():
    def record(name, factor):
        first, second, loose = Model(nn.Linear(2, 2)), Model(nn.Linear(2, 2)), torch.ones(3, requires_grad=True)
        with dtensor_fixes.record(shared_folder() / name, steps=1):
            (first(torch.ones(2)).sum() + factor * second(torch.ones(2)).sum() + loose.sum()).backward()
            torch.optim.SGD(first.parameters()).step()
            torch.optim.SGD([*second.parameters(), loose]).step()
        return shared_folder() / name

    _, report = compare(record("once", 1), record("twice", 2))
    assert {difference["name"] for difference in report["differences"]} == {"0.weight#2", "0.bias#2"}
    assert report["parameters"] == 5


@isolated(gloo=2)
def test_a_pending_sum_is_added_up_and_a_pending_maximum_is_not_compared():
    mesh, rank = make_mesh(2), dist.get_rank()

    def record(name, placement, gradient):
        weight = DTensor.from_local(torch.ones(5), mesh, [Replicate()]).requires_grad_()
        weight.grad = DTensor.from_local(gradient, mesh, [placement])
        with dtensor_fixes.record(shared_folder() / name, steps=1):
            torch.optim.SGD([weight], 0.1).step()
        dist.barrier()
        return shared_folder() / name

    whole, term = record("whole", Replicate(), 3 * torch.arange(5.0)), (1 + rank) * torch.arange(5.0)
    assert compare(whole, record("sum", Partial(), term))[0] == 0
    assert compare(whole, record("avg", Partial("avg"), 2 * term))[0] == 0
    assert first_difference(whole, record("wrong", Partial("avg"), term)) == (1, "gradient", "group0.0")
    status, report = compare(whole, record("max", Partial("max"), term))
    assert status == 2 and "max is pending" in report["not_compared"][0]["reason"]


@isolated(gloo=2)
def test_a_model_that_fsdp_has_gathered_is_filled_and_its_freed_copies_are_not_read():
    folder, mesh = shared_folder(), make_mesh(2)
    recorded(folder / "plain", Model(), same_init=True)
    model = with_fsdp(Model(), mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    model.unshard()
    recorded(folder / "gathered", model, [optimizer], same_init=True)
    model.unshard()
    recorded(folder / "optimizer_of_copies", model)
    dist.barrier()
    assert_agree(folder / "plain", folder / "gathered")
    assert "memory has been freed" in compare_text(folder / "plain", folder / "optimizer_of_copies")[1]


@isolated()
def test_every_hook_is_gone_after_an_error_in_the_block():
    def hooks():
        optimizers, modules = sys.modules["torch.optim.optimizer"], torch.nn.modules.module
        registered = [optimizers._global_optimizer_pre_hooks, optimizers._global_optimizer_post_hooks]
        functions = [torch.autocast.__enter__, torch.autograd._engine_run_backward]
        return [*map(len, registered), len(modules._global_forward_pre_hooks), *functions]

    before = hooks()
    with pytest.raises(KeyError), dtensor_fixes.record(shared_folder() / "run", same_init=True):
        raise KeyError
    assert hooks() == before


@isolated()
def test_a_thread_that_is_building_tuples_is_not_disturbed():
    def load():
        try:
            while not is_done.is_set():
                tuple(torch.ones(1) for _ in range(30))
        except SystemError as error:
            errors.append(error)

    is_done, errors, loader = threading.Event(), [], threading.Thread(target=load)
    sys.setswitchinterval(1e-5)
    loader.start()
    for number in range(5):
        recorded(shared_folder() / str(number), Model(), steps=range(1))
    is_done.set()
    loader.join()
    assert not errors


@isolated()
def test_the_recording_ends_although_each_batch_has_a_new_optimizer():
    sizes = []
    with dtensor_fixes.record(shared_folder() / "run"):
        for _ in range(20):
            latent = torch.ones(3, requires_grad=True)
            latent.sum().backward()
            torch.optim.SGD([latent]).step()
            sizes.append((shared_folder() / "run/rank0.sketches").stat().st_size)
    assert sizes[0] < sizes[-3] == sizes[-1]


@isolated()
def test_an_optimizer_with_its_own_arguments():
    class Sharpness(torch.optim.SGD):
        def step(self, model):
            super().step()
            model.eval()

    recorded(shared_folder() / "plain", plain := Model(), [torch.optim.SGD(plain.parameters())])
    model = Model()
    optimizer = Sharpness(model.parameters())
    with dtensor_fixes.record(shared_folder() / "own"):
        for step in range(3):
            loss_of(model(batch(step)), batch(step)).backward()
            optimizer.step(model)
            optimizer.zero_grad()
    assert_agree(shared_folder() / "plain", shared_folder() / "own")


@pytest.mark.parametrize("mistake", [{"lr": 0.0}, {"lr": 1e-5}, {"maximize": True}], ids=str)
@isolated()
def test_an_update_below_the_rounding_of_a_bfloat16_weight_is_still_compared(mistake):
    for name, options in {"right": {}, "again": {}, "wrong": mistake}.items():
        model = Model(nn.Embedding(37, 64), nn.Linear(64, 37, bias=False)).bfloat16()
        optimizer = torch.optim.AdamW(model.parameters(), **{"lr": 2e-4, **options})
        recorded(shared_folder() / name, model, [optimizer])
    assert_agree(shared_folder() / "right", shared_folder() / "again", parameters=2)
    assert first_difference(shared_folder() / "right", shared_folder() / "wrong")[:2] == (1, "update")


@isolated(gloo=2)
def test_a_rank_whose_optimizer_lacks_a_parameter_does_not_count_as_agreeing():
    recorded(shared_folder() / "right", Model(), steps=range(1))
    model = Model()
    parameters = list(model.parameters())[dist.get_rank() :]
    recorded(shared_folder() / "lacking", model, [torch.optim.AdamW(parameters)], steps=range(1))
    dist.barrier()
    status, report = compare(shared_folder() / "right", shared_folder() / "lacking")
    assert status == 2 and "no optimizer has it on rank 1" in report["not_compared"][0]["reason"]
