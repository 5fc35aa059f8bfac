"""Under `--device cuda` or `--threads`, an isolated test runs in a spawned process with its ranks as threads.

Tests and their fixtures cannot be pickled, so that process starts pytest again for the one test.
"""

import contextlib
import functools
import inspect
from unittest import mock

import pytest

from dtensor_fixes.reproducers import harness, threads

# What acts on every thread, and so on a rank that has not come to it yet.
PROCESS_WIDE = {
    "dtensor_fixes.apply": "apply()",
    "dtensor_fixes.revert": "revert()",
    "dtensor_fixes.disabled": "disabled()",
    "dtensor_fixes.audit": "audit()",
    "dtensor_fixes.record": "record()",
    "torch.distributed.tensor.parallel.loss._enable_custom_loss_ops": "loss_parallel()",
}


def is_isolated(item):
    return item.function.__code__.co_filename == harness.__file__


class SpawnEachTest:
    def pytest_collection_modifyitems(self, items):
        for item in items:
            if not is_isolated(item) and "check_options" not in item.fixturenames:
                item.add_marker(pytest.mark.skip(reason="only a test that is itself @isolated can run as threads"))

    def pytest_pyfunc_call(self, pyfuncitem):
        if not is_isolated(pyfuncitem):
            return None
        node = f"{pyfuncitem.path}::{pyfuncitem.nodeid.partition('::')[2]}"
        device = pyfuncitem.config.getoption("device")
        threads.run_spawned(functools.partial(run_test, node, device), pyfuncitem.function.needs, device)
        return True


class RunAsThreads:
    error = AssertionError("the spawned pytest did not come to the test")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        test, device = pyfuncitem.function, pyfuncitem.config.getoption("device")
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
        self.error = None
        try:
            with contextlib.ExitStack() as stack:
                for target, name in PROCESS_WIDE.items() if test.needs.gloo > 1 else ():
                    reason = harness.NotApplicable(f"needs a process per rank: {name} acts on the whole process")
                    stack.enter_context(mock.patch(target, side_effect=reason))
                threads.run_as_threads(functools.partial(test.__wrapped__, **arguments), test.needs, device)
        except BaseException as error:
            self.error = error
        return True


def run_test(node, device):
    plugin = RunAsThreads()
    pytest.main([node, "--threads", "--device", device, "-qq", "-s", "-p", "no:cacheprovider"], plugins=[plugin])
    if plugin.error is not None:
        raise plugin.error
