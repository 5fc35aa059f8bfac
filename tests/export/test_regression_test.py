import subprocess

import pytest
from expecttest import assert_expected_inline

from dtensor_fixes._process import CATALOG
from dtensor_fixes.export.definitions import definition_of
from dtensor_fixes.export.idioms import Setting, in_torchs_idiom
from dtensor_fixes.export.regression_test import make_test
from dtensor_fixes.export.symbols import marked, unmarked

REPRODUCER = """\
from dtensor_fixes.reproducers.harness import assert_same, compiled, make_mesh, refusal


def reproduce(x, y):
    line, grid = make_mesh(2), make_mesh(1, 2, names=("dp", "tp"))
    x, y = y, x
    assert x.grad is not None, "a message"
    assert not y.any()
    assert_same(compiled(abs, backend="eager")(x).to_local(), y, "a label")
    with refusal(KeyError, IndexError, match="range"):
        assert_same(x, y)

    class Layer:
        def forward(self):
            assert self.weight == 1
            assert_same(self.weight.full_tensor(), make_mesh(2).mesh)
"""


def exported(fix_id, edited_module="torch.distributed.tensor._api"):
    fix = CATALOG.find(fix_id)
    return make_test(fix, CATALOG.reproducer_module(fix), edited_module)


def test_assertions_and_helpers_become_torchs_own(tmp_path, monkeypatch):
    (tmp_path / "toy_reproducer").mkdir()
    (tmp_path / "toy_reproducer/__init__.py").write_text(REPRODUCER)
    monkeypatch.syspath_prepend(tmp_path)
    text = in_torchs_idiom(marked(definition_of("toy_reproducer", "reproduce")), Setting(gloo=2, in_method=True))
    assert_expected_inline(
        unmarked(text, lambda symbol: symbol.binds),
        """\
def reproduce(x, y):
    line = self.build_device_mesh()
    grid = init_device_mesh(self.device_type, (1, 2), mesh_dim_names=("dp", "tp"))
    x, y = y, x
    self.assertIsNotNone(x.grad)
    self.assertFalse(y.any())
    self.assertEqual(torch.compile(abs, backend="eager", fullgraph=True)(x).to_local(), y)
    with self.assertRaisesRegex((KeyError, IndexError), "range"):
        self.assertEqual(x, y)

    class Layer:
        def forward(self):
            assert self.weight == 1
            torch.testing.assert_close(self.weight.full_tensor(), init_device_mesh("cpu", (2,)).mesh)
""",
    )


@pytest.mark.parametrize("program", ["patch -p1 --fuzz=0", "git apply --whitespace=error"])
def test_the_diff_goes_above_the_end_of_a_file_of_any_length(tmp_path, program):
    test, main = exported("logsumexp-keepdim"), 'if __name__ == "__main__":\n    run_tests()\n'
    opening = "import torch\n" + "\n\ndef test():\n    pass\n" * 500 + "\n\n"
    (tmp_path / test.path).parent.mkdir(parents=True)
    (tmp_path / test.path).write_text(opening + main)
    subprocess.run(["git", "init"], cwd=tmp_path, check=True, capture_output=True)
    subprocess.run(program.split(), input=test.diff, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert (tmp_path / test.path).read_text() == opening + test.text[test.text.index("class Test") :]


def test_a_fake_group_keeps_its_rank():
    assert "store=FakeStore(), rank=7, world_size=8" in exported("strided-distribute-order").text


def test_helpers_are_local_unless_they_may_be_pickled():
    assert "\n        def pad_to_four_times(" in exported("symint-proxy-cycle").text
    assert "\ndef placements_on(" in exported("candidate-order").text


def test_another_library_gets_a_plain_function_and_no_diff():
    test = exported("interleaved-resharding", "torch_checkpointing")
    assert "\ndef test_interleaved_resharding(request):\n" in test.text and "self.assert" not in test.text
    assert not test.diff


@pytest.mark.parametrize(
    "fix_id, edited_module, path",
    [
        ("logsumexp-keepdim", "torch.distributed.tensor._ops._math_ops", "distributed/tensor/test_math_ops.py"),
        ("lookup-mask", "torch.distributed.tensor._dispatch", "distributed/tensor/test_embedding_ops.py"),
        ("strided-gather", "torch.distributed.tensor.placement_types", "distributed/tensor/test_dtensor_compile.py"),
        ("copy-overlap", "torch._meta_registrations", "test_dynamic_shapes.py"),
        (
            "optimizer-dummy-step",
            "torch.distributed.checkpoint.state_dict",
            "distributed/checkpoint/test_state_dict.py",
        ),
        (
            "tied-safetensors",
            "torch.distributed.checkpoint.filesystem",
            "distributed/checkpoint/test_hf_safetensor_e2e.py",
        ),
        (
            "unflushed-checkpoint",
            "torch.distributed.checkpoint.filesystem",
            "distributed/checkpoint/test_file_system_checkpoint_cpu.py",
        ),
        ("strided-checkpoints", "torch.distributed.tensor._api", "distributed/checkpoint/test_dtensor_resharding.py"),
        ("late-unfreezing", "torch.distributed.fsdp", "distributed/_composable/fsdp/test_fully_shard_frozen.py"),
        ("skipped-unit", "torch.distributed.fsdp", "distributed/_composable/fsdp/test_fully_shard_mixed_precision.py"),
        ("zero-bubble-reuse", "torch.distributed.pipelining._backward", "distributed/pipelining/test_backward.py"),
        ("training-after-eval", "torch.distributed.pipelining.stage", "distributed/pipelining/test_stage.py"),
        ("mesh-slices", "torch.distributed.device_mesh", "distributed/test_device_mesh.py"),
        (
            "convolution-strategies",
            "torch.distributed.tensor._sharding_prop",
            "distributed/tensor/test_convolution_ops.py",
        ),
        ("cpu-random-shards", "torch.distributed.tensor._sharding_prop", "distributed/tensor/test_random_ops.py"),
        ("squeeze-global-size", "torch.distributed.tensor._sharding_prop", "distributed/tensor/test_view_ops.py"),
        ("grouped-query-heads", "torch.distributed.tensor._sharding_prop", "distributed/tensor/test_matrix_ops.py"),
        ("mixed-lists", "torch.distributed.tensor._dispatch", "distributed/tensor/test_optimizers.py"),
        ("unbacked-layouts-inductor", "torch._inductor.ir", "inductor/test_unbacked_symints.py"),
        ("split-one-chunk-inductor", "torch._inductor.lowering", "test_dynamic_shapes.py"),
    ],
)
def test_a_test_goes_into_the_file_of_its_kin(fix_id, edited_module, path):
    assert exported(fix_id, edited_module).path == f"test/{path}"
