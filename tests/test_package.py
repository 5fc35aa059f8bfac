import ast
import importlib
import pickle
import sys

import pytest
import torch

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.record import Edit, Entry, module_of
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.programs import REPOSITORY, run, run_code

TORCH_FIXES = [fix for fix in CATALOG if fix.library == "torch"]
PATCHES = [patch for fix in TORCH_FIXES for patch in fix.patches_for(torch.__version__)]
TARGETS = sorted({patch.target for patch in PATCHES if not isinstance(patch, Entry | Edit)})

# What each part of the project may import from the others.
FIX_CODE = {"sharding", "reproducers", "geometry", "offset_mode", "fx_partition", "meta_overrides"}
MAY_IMPORT = {
    "fx_partition": set(),
    "meta_overrides": set(),
    "float32_modes": set(),
    "geometry": set(),
    "models": {"patching"},
    "offset_mode": set(),
    "patching": set(),
    "reproducers": set(),
    "export": {"patching", "sharding"},
    "fixes": {"patching", *FIX_CODE},
    "sharding": {"patching", "geometry"},
    "_process": {"patching"},
    "_journal": {"auditing", "comparing", "patching"},
    "auditing": {"float32_modes", "models", "patching", "sharding"},
    "comparing": {"float32_modes", "models", "patching", "sharding"},
    "ranks": {"_process", "patching"},
    "vllm_plugin": {"_process", "patching"},
    "checkpoint_writer": {"_process", "sharding"},
    "dtensor_fixes": {"_process", "auditing", "checkpoint_writer", "comparing", "offset_mode", "patching", "ranks"},
    "cli": {"dtensor_fixes", "_journal", "_process", "auditing", "comparing", "export", "patching", "reproducers"},
    "__main__": {"cli"},
}


def part_of(module):
    package, _, rest = module.removesuffix(".__init__").partition(".")
    return rest.partition(".")[0] if package == "dtensor_fixes" and rest else package


def states():
    return {status.id: status.state for status in dtensor_fixes.status()}


def live_functions():
    found = {}
    for target in TARGETS:
        *classes, name = target.partition(":")[2].split(".")
        owner = importlib.import_module(module_of(target))
        found[target] = vars(getattr(owner, classes[0]) if classes else owner)[name]
    return found


def test_imports_run_one_way():
    packages = ["dtensor_fixes", "fx_partition", "meta_overrides"]
    for path in [path for package in packages for path in (REPOSITORY / package).rglob("*.py")]:
        part = part_of(".".join(path.relative_to(REPOSITORY).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported = {part_of(module) for module in modules if module.partition(".")[0] in packages}
                assert imported <= {part, *MAY_IMPORT[part]}, f"{path} imports {modules}"


def test_the_mechanism_names_no_fix():
    for path in (REPOSITORY / "dtensor_fixes/patching").glob("*.py"):
        assert not [fix.id for fix in CATALOG if fix.id in path.read_text() or fix.name in path.read_text()], path


def test_importing_is_silent_and_leaves_torch_alone():
    result = run_code("""
        import sys
        before = set(sys.modules)
        import dtensor_fixes
        assert {status.state for status in dtensor_fixes.status()} == {"pending"}
        assert not {"torch", "logging", "dataclasses"} & (sys.modules.keys() - before)
    """)
    assert result.stdout == result.stderr == ""


def test_the_plain_libraries_patch_nothing_and_a_late_import_rebinds_aliases():
    run_code("""
        import sys, fx_partition, meta_overrides
        from torch.nn.utils import get_total_norm as renamed
        assert "dtensor_fixes" not in sys.modules
        stock = renamed
        import dtensor_fixes, torch
        assert renamed is torch.nn.utils.get_total_norm and renamed is not stock
        dtensor_fixes.revert()
        assert renamed is stock is torch.nn.utils.get_total_norm
    """)


def test_a_fix_whose_modules_are_imported_does_not_wait_for_one_that_it_requires():
    run_code("""
        import sys, dtensor_fixes, torch.distributed.tensor
        from dtensor_fixes._process import CATALOG
        from dtensor_fixes.patching.record import module_of
        for status in dtensor_fixes.status():
            patches = CATALOG.find(status.id).patches_for(torch.__version__)
            if patches and all(module_of(patch.target) in sys.modules for patch in patches):
                assert status.state == "applied", status
    """)


def test_no_module_keeps_a_stock_function_when_fixes_land_during_imports():
    modules = sorted(set(map(module_of, TARGETS)))
    run_code(f"""
        import sys, dtensor_fixes, {", ".join(modules)}
        holders = lambda: {{
            (name, key): value
            for name, module in list(sys.modules.items()) if name.startswith("torch.")
            for key, value in vars(module).items() if type(value).__name__ == "function"
        }}
        on_import = holders()
        dtensor_fixes.revert()
        dtensor_fixes.apply()
        missed = [place for place, value in holders().items() if on_import.get(place, value) is not value]
        assert not missed, missed
    """)


def test_the_fingerprints_of_this_release_come_out_the_same_on_this_python():
    run("scripts/fingerprints.py", "--check", "--from", torch.__path__[0] + "/..", cwd=REPOSITORY)


@isolated()
def test_each_fix_is_applied_exactly_where_its_record_says():
    for patch in PATCHES:
        importlib.import_module(module_of(patch.target))
    for fix in TORCH_FIXES:
        assert states()[fix.id] == ("applied" if fix.affected.include(torch.__version__) else "not-needed"), fix.id


@isolated()
def test_revert_restores_torchs_own_functions_and_apply_is_idempotent():
    patched = live_functions()
    dtensor_fixes.revert()
    stock = live_functions()
    assert set(states().values()) == {"disabled"}
    assert all(stock[target] is not patched[target] for target in TARGETS)
    dtensor_fixes.apply()
    dtensor_fixes.apply()
    leftovers = set(map(id, stock.values()))
    for name, module in list(sys.modules.items()):
        assert not name.startswith("torch.") or leftovers.isdisjoint(map(id, vars(module).values())), name
    dtensor_fixes.revert()
    assert all(function is stock[target] for target, function in live_functions().items())


@isolated()
def test_disabled_restores_what_was_in_force_even_after_an_error():
    dtensor_fixes.revert("mixed-partials")
    before = states()
    with pytest.raises(KeyError), dtensor_fixes.disabled():
        with dtensor_fixes.disabled("Copy_Overlap"):
            pass
        assert set(states().values()) == {"disabled"}
        raise KeyError
    assert states() == before


def test_a_misspelt_id_changes_nothing():
    before = states()
    with pytest.raises(ValueError, match="did you mean 'mixed-partials'"):
        dtensor_fixes.revert("copy-overlap", "mixed-partial")
    assert states() == before


@isolated(fake=2)
def test_patched_functions_pickle_and_work_across_a_graph_break():
    from torch.distributed.tensor import DTensor, Shard, distribute_tensor

    assert pickle.loads(pickle.dumps(distribute_tensor)) is distribute_tensor
    mesh, local = make_mesh(2), torch.randn(2, 3)

    def function(tensor):
        doubled = DTensor.from_local(tensor, mesh, [Shard(0)], run_check=False) * 2
        torch._dynamo.graph_break()
        ones = torch.distributed.tensor.ones(4, 3, device_mesh=mesh, placements=[Shard(0)])
        return (doubled + ones).to_local()

    assert_same(compiled(function, fullgraph=False)(local), local * 2 + 1)


def test_disabling_a_fix_spares_those_that_do_not_need_it_on_this_release():
    program = """
        import dtensor_fixes, torch.distributed.tensor
        print(*(status.id for status in dtensor_fixes.status() if status.state == "disabled"))
    """
    not_needed = [fix.id for fix in TORCH_FIXES if not fix.affected.include(torch.__version__)]
    disabled = {"adafactor-norms", *not_needed}
    assert set(run_code(program, DTENSOR_FIXES_DISABLE=",".join(disabled)).stdout.split()) == disabled


def test_with_every_fix_disabled_nothing_is_registered():
    program = """
        import sys, dtensor_fixes, torch.compiler.config, torch.distributed.checkpoint
        from multiprocessing.reduction import ForkingPickler

        def traces():
            holders = [*map(type, sys.meta_path), *ForkingPickler._extra_reducers.values()]
            found = [holder for holder in holders if holder.__module__.startswith("dtensor_fixes")]
            return len(found) + ("cache_key_tag" in vars(type(torch.compiler.config)))

        assert {status.state for status in dtensor_fixes.status()} == {"disabled"} and traces() == 0
        dtensor_fixes.apply()
        assert traces() == 3
    """
    run_code(program, DTENSOR_FIXES_DISABLE="all")
