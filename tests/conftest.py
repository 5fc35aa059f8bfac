import gc
import os

import hypothesis
import pytest

from dtensor_fixes.cli.check_setup import DEVICES, require_gpus
from dtensor_fixes.cli.common import NO_POOLS, QUIET_VLLM, UsageError

os.environ.update(QUIET_VLLM, **NO_POOLS, WANDB_MODE="disabled")

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", choices=DEVICES, default="cpu", help="where isolated tests put their tensors")
    parser.addoption("--threads", action="store_true", help="run ranks as threads of one process, as on one GPU")


def uses_threads(config):
    return config.getoption("threads") or config.getoption("device") != "cpu"


def pytest_configure(config):
    if config.getoption("device") == "cpu":
        # Once autograd has started a thread for a GPU, a forked child cannot run a backward pass.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    else:
        try:
            require_gpus(1)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
    if uses_threads(config):
        from tests.one_process import SpawnEachTest

        config.pluginmanager.register(SpawnEachTest())


@pytest.fixture(scope="session", autouse=True)
def warm_compiler(request):
    from dtensor_fixes.reproducers import harness

    if not uses_threads(request.config):
        harness.warm_up()
    yield
    gc.unfreeze()


@pytest.fixture
def check_options(request):
    """Has `check` run where this session does."""
    return ("--threads", "--device", request.config.getoption("device")) if uses_threads(request.config) else ()
