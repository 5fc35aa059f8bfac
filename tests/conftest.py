import gc
import os

import hypothesis
import pytest

from dtensor_fixes.cli.common import QUIET_VLLM

os.environ.update(QUIET_VLLM, OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1", WANDB_MODE="disabled")

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that isolated tests put their tensors on")


def pytest_configure(config):
    # Once autograd has started a thread for a GPU, a forked child cannot run a backward pass.
    if config.getoption("device") == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from dtensor_fixes.reproducers import harness

    harness.DEVICE = config.getoption("device")


@pytest.fixture(scope="session", autouse=True)
def warm_compiler(request):
    from dtensor_fixes.reproducers import harness

    if request.config.getoption("device") == "cpu":
        harness.warm_up()
    yield
    gc.unfreeze()


def pytest_collection_modifyitems(config, items):
    if config.getoption("device") != "cpu":
        # A test in this process could start the GPU, after which no fork can use it.
        items[:] = [item for item in items if item.function.__code__.co_filename.endswith("harness.py")]
