import os
import subprocess
import sys

import pytest
import torch

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated
from tests.fx_partition.support import cut, fill, pair, shaped
from tests.programs import REPOSITORY

pytest.importorskip("vllm", reason="needs vLLM")

from tests.integration.vllm_cpu import serve, warm_up

W = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))


def setup_module():
    warm_up()


def whole_shapes(i):
    x = torch.cat([i, i]) @ W
    shape = x.shape
    y = cut(x)
    return torch.reshape(y, shape) + torch.empty(size=shape).copy_(y) + shaped(y, shape) + torch.ones(shape)


def transposed_in_place(i):
    x = i @ W
    shape = x.shape
    y = cut(x)
    x.t_()
    return y.view(shape) + x.t()


def indexing(i):
    x = i @ W
    rows, out = x.argmax(0), torch.zeros_like(x)
    fill(x, out)
    return out[rows] @ W + cut(x)[:1, :4] @ W[:4]


def splitting_ops_in_a_row(i):
    doubled = i.size(0) * 2
    first, second = pair(i)
    shape = second.shape
    return cut(first).view(shape).reshape(doubled, 4) + 1


def autocast_region(i):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return (cut(i.round() @ W.round()) @ torch.eye(8)).float()


def static_piece(i):
    return cut(cut(i.sum(0)) + 1)


def masked(i):
    kept = i[i > 0]
    return cut(torch.cat([kept, kept])).sum() + i


@pytest.mark.parametrize(
    "function",
    [whole_shapes, transposed_in_place, indexing, splitting_ops_in_a_row, autocast_region, static_piece, masked],
)
@isolated()
def test_pieces_run_eagerly(function, tmp_path):
    serve(function, tmp_path, tokens=(6, 1500), backend="eager")


def everything(i):
    return whole_shapes(transposed_in_place(i)).sum(0) + indexing(masked(i))


@pytest.mark.parametrize(("function", "compile_sizes"), [(everything, []), (whole_shapes, [3])])
@isolated()
def test_pieces_compiled_by_inductor(function, compile_sizes, tmp_path):
    serve(function, tmp_path, backend="inductor", compile_sizes=compile_sizes)


def written_after_the_cut(i):
    """Stock passes `x` and its column to the piece that writes `x`, and fails."""
    x = i * 2
    attended = cut(i)
    column = x[:, 3]
    x.add_(attended)
    return column + attended.sum(1)


def views_of_a_written_table(i):
    table = torch.zeros(i.size(0), 3, 8)
    fill(i, table[:, 0])
    for layer in (1, 2):
        i = table[:, layer].add_(cut(i)) * 2
    return cut(i) + table.sum(1)


@pytest.mark.parametrize("function", [written_after_the_cut, views_of_a_written_table])
@isolated()
def test_views_of_what_is_written_later_under_inductor(function, tmp_path):
    serve(function, tmp_path, backend="inductor")


def split_differently(i):
    """Both splitters get this right, but with other inputs to the pieces. Products need no C++ compiler."""
    x = i @ W
    return cut(x) @ (x.t() @ x)


@isolated()
def serve_from_cache(root, patched, aot, explicit, expect_compiles):
    from vllm.compilation.counter import compilation_counter

    if not patched:
        dtensor_fixes.revert()
    os.environ["VLLM_USE_AOT_COMPILE"] = str(int(aot))
    serve(split_differently, root, backend="inductor", cache_dir=str(root / "explicit") if explicit else "")
    assert (compilation_counter.num_inductor_compiles > 0) == expect_compiles


@pytest.mark.parametrize("explicit", [False, True], ids=["keyed", "cache_dir"])
@pytest.mark.parametrize("aot", [False, True], ids=["jit", "aot"])
@pytest.mark.parametrize("patched_first", [False, True], ids=["stock_first", "patched_first"])
def test_each_splitter_loads_only_its_own_pieces(patched_first, aot, explicit, tmp_path):
    serve_from_cache(tmp_path, patched_first, aot, explicit, expect_compiles=True)
    serve_from_cache(tmp_path, not patched_first, aot, explicit, expect_compiles=True)
    serve_from_cache(tmp_path, patched_first, aot, explicit, expect_compiles=False)


WORKER = """
from vllm.plugins import load_general_plugins
load_general_plugins()
import vllm.compilation.backends, vllm.envs, sys
states = {fix.id: fix.state for fix in sys.modules["dtensor_fixes._process"].PATCHER.status()}
print(states["vllm-split-graph"], "graph_splitter" in vllm.envs.compile_factors(), states["mixed-partials"])
"""


def run_with_plugin(tmp_path, **variables):
    entry_point = "dtensor_fixes = dtensor_fixes_vllm:register"
    assert entry_point in (REPOSITORY / "setup.py").read_text()
    # Stands for the installed distribution, so that the test also runs from a plain checkout.
    metadata = tmp_path / "dtensor_fixes-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: dtensor-fixes\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[vllm.general_plugins]\n{entry_point}\n")
    env = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{REPOSITORY}", **variables}
    return subprocess.run([sys.executable, "-c", WORKER], env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("disable", "expected"), [("", "applied True"), ("vllm-split-graph", "disabled False")])
def test_the_plugin_brings_the_splitter_and_no_dtensor_fix_to_a_host(disable, expected, tmp_path):
    result = run_with_plugin(tmp_path, DTENSOR_FIXES_DISABLE=disable)
    assert result.stdout.splitlines()[-1:] == [f"{expected} disabled"], result.stderr


def test_strict_stops_vllm(tmp_path):
    result = run_with_plugin(tmp_path, DTENSOR_FIXES_DISABLE="misspelt", DTENSOR_FIXES_STRICT="1")
    assert result.returncode == 1 and "no fix named 'misspelt'" in result.stderr.splitlines()[-1], result.stderr
