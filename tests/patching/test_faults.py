"""What can go wrong around real torch. Each case must end in a working torch and one clear message."""

import py_compile
import sys
from pathlib import Path

import pytest
import torch

from dtensor_fixes.export.verify import mirror
from tests.programs import our_messages, run_code

TARGET = Path("torch/_meta_registrations.py")
HELPERS = """
import dtensor_fixes
state = lambda: {status.id: status.state for status in dtensor_fixes.status()}["copy-overlap"]
"""
TORCH_WORKS = """
import torch
from torch._dispatch.python import enable_python_dispatcher
with enable_python_dispatcher():
    assert torch.empty(2, device="meta").copy_(torch.empty(2, device="meta")).shape == (2,)
assert torch.ones(2).copy_(torch.zeros(2)).sum() == 0
"""
# The other fixes of the same function would be reported along with this one.
ALONE = {"DTENSOR_FIXES_DISABLE": "copy-broadcast"}


def only_message(*code, **options):
    [message] = our_messages(run_code(*code, TORCH_WORKS, PYTHONDONTWRITEBYTECODE="1", **ALONE, **options))
    return message


@pytest.fixture
def target(tmp_path):
    """The target's file in a scratch copy of torch."""
    mirror(Path(torch.__file__).parents[1], tmp_path, [TARGET])
    return tmp_path / TARGET


@pytest.mark.parametrize(
    "old, new, reason",
    [
        ("torch._debug_has_internal_overlap(", "id(", "has no places"),
        ("def meta_copy_(", "def meta_copy_renamed(", "is missing"),
    ],
    ids=["changed", "missing"],
)
def test_a_target_whose_source_differs(target, tmp_path, old, new, reason):
    target.write_text(target.read_text().replace(old, new))
    message = only_message(HELPERS, "import torch; assert state() == 'unrecognized'", path=[tmp_path])
    assert f"meta_copy_ {reason}" in message and "dtensor-fixes check" in message


def test_a_target_that_exists_only_as_bytecode(target, tmp_path):
    py_compile.compile(target, target.with_suffix(".pyc"))
    target.unlink()
    message = only_message(HELPERS, "import torch; assert state() == 'unrecognized'", path=[tmp_path])
    assert "only as bytecode" in message


def test_a_target_that_another_library_patched_before_us():
    before = """
        import functools, torch._meta_registrations as kernels
        theirs = kernels.meta_copy_ = functools.wraps(kernels.meta_copy_)(lambda self, source: self)
    """
    message = only_message(before, HELPERS, "assert state() == 'unrecognized' and kernels.meta_copy_ is theirs")
    assert "another library has replaced" in message and "meta_copy_ with <lambda>" in message


def test_a_target_that_another_library_patched_after_us():
    after = """
        import torch._meta_registrations as kernels
        theirs = kernels.meta_copy_ = lambda self, source: self
        assert state() == "unrecognized"
        dtensor_fixes.revert()
        assert kernels.meta_copy_ is theirs
    """
    assert "since it was applied, another library has replaced" in only_message(HELPERS, after)


def test_a_fix_that_raises_half_way():
    code = """
        dtensor_fixes.revert()
        import importlib, torch.distributed.tensor
        from dtensor_fixes._process import CATALOG
        fix = CATALOG.find("clip-across-meshes")
        patches = fix.patches_for(torch.__version__)
        modules = [importlib.import_module(name) for name in fix.modules]
        before = [dict(vars(module)) for module in modules]
        module, name = CATALOG.locate(fix, patches[1].by)
        setattr(importlib.import_module(module), name, lambda original: 1 / 0)
        dtensor_fixes.apply(fix.id)
        assert len(patches) > 1 and before == [dict(vars(module)) for module in modules]
    """
    assert "clip-across-meshes: applying it raised ZeroDivisionError" in only_message(HELPERS, code)


def test_reloading_a_target():
    code = """
        import importlib
        target = importlib.import_module("torch.fx.passes.split_module")
        from dtensor_fixes._process import CATALOG
        patches = CATALOG.find("split-module-unbacked").patches_for(importlib.import_module("torch").__version__)
        name = patches[0].target.partition(":")[2]
        stale = getattr(target, name)
        importlib.reload(target)
        importlib.reload(dtensor_fixes)
        fresh = getattr(target, name)
        assert fresh is not stale and hasattr(fresh, "__wrapped__")
        assert "unrecognized" not in [status.state for status in dtensor_fixes.status()]
    """
    assert "torch.fx.passes.split_module was reloaded" in only_message(HELPERS, code)


def test_apply_and_revert_racing_with_imports_then_a_fork():
    code = """
        import concurrent.futures, importlib, os, time
        def import_torch():
            for module in ("torch", "torch.distributed.tensor", "torch.distributed.tensor.parallel"):
                importlib.import_module(module)
        def toggle():
            while not importing.done():
                dtensor_fixes.revert()
                dtensor_fixes.apply()
                time.sleep(0.02)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            importing = pool.submit(import_torch)
            for future in [pool.submit(toggle), pool.submit(toggle), importing]:
                future.result()
        states = {status.id: status.state for status in dtensor_fixes.status()}
        assert states["copy-overlap"] == states["mixed-partials"] == "applied"
        assert "unrecognized" not in states.values()
        if os.fork() == 0:
            inherited = state()
            dtensor_fixes.revert()
            os._exit((inherited, state()) != ("applied", "disabled"))
        assert os.wait()[1] == 0 and state() == "applied"
    """
    assert our_messages(run_code(HELPERS, code, TORCH_WORKS)) == []


def test_torch_without_distributed(tmp_path):
    """A build with USE_DISTRIBUTED=0 lacks these entry points, which is how torch's Python code tells."""
    package = Path("torch/distributed/__init__.py")
    mirror(Path(torch.__file__).parents[1], tmp_path, [package])
    text = (tmp_path / package).read_text()
    removal = "del torch._C._c10d_init, torch._C._rpc_init, torch._C._dist_autograd_init\n"
    (tmp_path / package).write_text(text.replace("def is_available(", removal + "def is_available(", 1))
    code = """
        import torch
        assert not torch.distributed.is_available() and state() == "applied"
        from dtensor_fixes.cli import main
        main(["status"])
    """
    result = run_code(HELPERS, code, TORCH_WORKS, path=[tmp_path], PYTHONDONTWRITEBYTECODE="1")
    [line] = [line for line in result.stdout.splitlines() if line.startswith("  mixed-partials")]
    assert "pending" in line and "built without torch.distributed" in line


def test_torch_not_installed():
    code = f"""
        import sys
        sys.path[:] = [entry for entry in sys.path if entry != {str(Path(torch.__file__).parents[1])!r}]
        sys.path.insert(0, {str(Path(sys.modules["dtensor_fixes"].__file__).parents[1])!r})
    """
    commands = """
        assert {status.state for status in dtensor_fixes.status()} == {"pending"}
        from dtensor_fixes.cli import main
        assert main(["status"]) == 0 and main(["check"]) == 2
    """
    result = run_code(code, HELPERS, commands)
    assert "torch not installed" in result.stdout
    assert our_messages(result) == [
        "dtensor-fixes check: torch is not installed, so there is nothing to check; `pip install torch` first"
    ]
