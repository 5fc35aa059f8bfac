"""The entry point, loaded as vLLM loads it. `tests/integration` does the same with vLLM itself."""

import ast

import pytest

from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.source import module_file
from dtensor_fixes.vllm_plugin import _is_for_vllm
from dtensor_fixes_vllm import SUBMODULES
from tests.programs import PACKAGE_ROOT, run_code

PRELUDE = """
import importlib, importlib.metadata, multiprocessing, sys

def load_plugin():
    return importlib.metadata.EntryPoint("", "dtensor_fixes_vllm:register", "vllm.general_plugins").load()

def enabled():
    return set(sys.modules["dtensor_fixes._process"].PATCHER.enabled_ids())
"""
EVERYTHING = {fix.id for fix in CATALOG}
HOST_FIXES = [fix for fix in CATALOG if _is_for_vllm(fix)]


def file_of(module):
    return module_file(str(PACKAGE_ROOT), module)


def own_imports(module):
    """The module's imports from the package, wherever they stand: (statement, module, names)."""
    with open(file_of(module)) as file:
        statements = list(ast.walk(ast.parse(file.read())))
    for statement in statements:
        if isinstance(statement, ast.ImportFrom):
            imports = [(statement.module, [alias.name for alias in statement.names])]
        else:
            imports = [(alias.name, []) for alias in statement.names] if isinstance(statement, ast.Import) else []
        for imported, names in imports:
            if imported.partition(".")[0] == "dtensor_fixes":
                yield ast.unparse(statement), imported, names


def test_no_import_that_a_host_can_reach_runs_the_package():
    records = {CATALOG.package_of(fix) for fix in CATALOG}
    preloaded = {f"dtensor_fixes.{name}" for name in SUBMODULES}
    loaded_packages = preloaded | records | {record.rpartition(".")[0] for record in records}
    code = {CATALOG.locate(fix, patch.by)[0] for fix in HOST_FIXES for patch in fix.patches}
    unread, read = preloaded | records | code, set()
    while unread:
        read.add(module := unread.pop())
        for statement, imported, names in own_imports(module):
            where = f"`{statement}` in {module} would switch on every fix in a process that hosts vLLM"
            assert names, f"{where}: write `from {imported} import ...`"
            assert not any(file_of(f"{imported}.{name}") for name in names), f"{where}: import names, not modules"
            is_reachable = imported in preloaded or imported.rpartition(".")[0] in loaded_packages
            assert is_reachable, f"{where}: add the module, or its package, to dtensor_fixes_vllm.SUBMODULES"
            unread |= {imported} - read
    assert "dtensor_fixes.patching.installer" in read, "imports inside functions are followed"


def test_the_fixes_of_a_host_work_without_the_package(tmp_path):
    """Dynamo and the compile caches import and pickle what they meet, and either could run the package."""
    reproducers = [CATALOG.reproducer_module(fix) for fix in HOST_FIXES if fix.library == "torch"]
    run_code(
        PRELUDE,
        f"""
        load_plugin()()
        import dtensor_fixes_vllm, torch
        dtensor_fixes_vllm.import_without_the_package("dtensor_fixes.reproducers")
        from dtensor_fixes.patching.effects import effects
        from dtensor_fixes.reproducers.harness import NotApplicable, run_alone

        for name in {reproducers}:
            reproduce = importlib.import_module(name).reproduce
            if not reproduce.needs.gloo and not reproduce.needs.fake:
                try:
                    run_alone(reproduce.__wrapped__, reproduce.needs)
                except NotApplicable:
                    pass
            assert "dtensor_fixes" not in sys.modules, name
        assert "dtensor-fixes" in torch.compiler.config.cache_key_tag
        assert "copy-overlap" in {{effect.id for effect in effects()}}
        sys.modules["dtensor_fixes._process"].PATCHER.status()
        assert "dtensor_fixes" not in sys.modules and enabled() < {EVERYTHING}
        """,
        TORCHINDUCTOR_CACHE_DIR=str(tmp_path),
    )


def test_a_host_keeps_its_distributed_code_until_it_imports_the_package():
    run_code(
        PRELUDE,
        f"""
        load_plugin()()
        import torch.distributed.checkpoint
        from multiprocessing.reduction import ForkingPickler
        from torch.distributed.checkpoint._async_process_executor import _AsyncCheckpointRequest
        from torch.distributed.tensor import DTensor

        def plans_are_reviewed():
            return hasattr(DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding_non_cached, "__wrapped__")

        assert b"dtensor_fixes" not in bytes(ForkingPickler.dumps(_AsyncCheckpointRequest({{}}, None)))
        assert {{"vllm-split-graph", "copy-overlap"}} <= enabled() and not plans_are_reviewed()
        patched = [name for name in sys.modules if name.startswith("dtensor_fixes.fixes.") and name.endswith(".patch")]
        assert patched and all(".sizes." in name for name in patched), patched
        assert "dtensor_fixes" not in sys.modules

        import dtensor_fixes.geometry
        assert enabled() == {EVERYTHING} and plans_are_reviewed()
        assert dtensor_fixes.geometry.Cut and dtensor_fixes.status()
        """,
    )


@pytest.mark.parametrize(
    "program",
    [
        "import dtensor_fixes; load_plugin()(); assert sys.modules['dtensor_fixes'] is dtensor_fixes",
        "load_plugin()(); load_plugin()(); importlib.import_module('dtensor_fixes')",
        "load_plugin(); import dtensor_fixes; load_plugin()()",
        "load_plugin()(); from dtensor_fixes import status",
        "load_plugin()(); import dtensor_fixes; importlib.reload(dtensor_fixes)",
    ],
)
def test_an_import_before_or_after_enables_all_that_the_environment_allows(program):
    expected = EVERYTHING - {"pad-placements"}
    run_code(PRELUDE, program, f"assert enabled() == {expected}", DTENSOR_FIXES_DISABLE="pad-placements")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_only_the_processes_that_vllm_starts_get_every_fix(method, tmp_path):
    child = f"{PRELUDE}\ndef main():\n    load_plugin()()\n    sys.exit(len(enabled()) == {len(EVERYTHING)})"
    for package in ("vllm", "trainer"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
        (tmp_path / package / "child.py").write_text(child)
    program = f"""
        import trainer.child, vllm.child
        load_plugin()()
        for target, has_every_fix in [(vllm.child.main, True), (trainer.child.main, False)]:
            process = multiprocessing.get_context("{method}").Process(target=target)
            process.start()
            process.join()
            print(process.exitcode == has_every_fix)
    """
    result = run_code(PRELUDE, program, path=[tmp_path])
    assert result.stdout.split() == ["True", "True"] and "Traceback" not in result.stderr, result.stderr


@pytest.mark.parametrize("disable, error", [("misspelt", "ValueError"), ("", "PatchError")])
def test_strict_raises_in_the_call_and_not_in_the_import_that_vllm_guards(disable, error, tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").write_text("__version__ = '0.99.0'")
    (tmp_path / "vllm/envs.py").touch()
    program = "import vllm.envs; register = load_plugin(); print('loaded'); register()"
    variables = {"DTENSOR_FIXES_STRICT": "1", "DTENSOR_FIXES_DISABLE": disable}
    result = run_code(PRELUDE, program, path=[tmp_path], status=1, **variables)
    assert result.stdout == "loaded\n" and error in result.stderr
