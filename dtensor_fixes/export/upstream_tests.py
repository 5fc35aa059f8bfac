"""Which of torch's test files a fix's test goes into. Wheels ship none, so all that is known of them is here."""

from __future__ import annotations

import re
from typing import NamedTuple

_ON_RANKS = "torch DTensorTestBase with_comms"
_DTENSOR = f"{_ON_RANKS} DTensor Replicate Shard"
_DISTRIBUTE = f"{_DTENSOR} distribute_tensor"
_OPS = f"{_DISTRIBUTE} Partial init_device_mesh"
# For files that do not import `DTensorTestBase`.
_PLACING = "torch DTensor Replicate Shard distribute_tensor"
_OWN_BASE = f"{_PLACING} with_comms"
_FSDP_NAMES = "torch dist nn fully_shard"

_CHECKPOINT = "test/distributed/checkpoint"
_FSDP = "test/distributed/_composable/fsdp"
_PIPELINING = "test/distributed/pipelining"
_TENSOR = "test/distributed/tensor"

# Strategies and handlers. A fix often edits several, so the test tells best which operator it is about.
_ANY_OP = r"tensor\.(_ops|_decompositions|_sharding_prop|_dispatch|_tp_conv|experimental\._attention)"


class UpstreamTestFile(NamedTuple):
    path: str
    # Names that it imports at its top, which a test may use as they are.
    names: str


class _Rule(NamedTuple):
    path: str
    names: str
    # Patterns, both to be found: in the name of the edited module, and in the text of the test.
    module: str = ""
    test: str = ""


# The first rule that fits is taken.
_ALWAYS = (
    _Rule(f"{_CHECKPOINT}/test_state_dict_utils.py", f"{_ON_RANKS} dist DTensor Shard", r"_state_dict_utils"),
    _Rule(f"{_CHECKPOINT}/test_state_dict.py", f"{_ON_RANKS} dist nn", r"checkpoint\.(state_dict$|checkpoint_wrapper)"),
    _Rule(f"{_CHECKPOINT}/test_hf_safetensor_e2e.py", f"{_DISTRIBUTE} TestCase", r"\.checkpoint", r"HuggingFace"),
    _Rule(f"{_FSDP}/test_fully_shard_frozen.py", _FSDP_NAMES, r"\.fsdp", r"requires_grad(_\(|=)False"),
    _Rule(f"{_FSDP}/test_fully_shard_mixed_precision.py", _FSDP_NAMES, r"\.fsdp", r"MixedPrecisionPolicy"),
    _Rule(f"{_FSDP}/test_fully_shard_training.py", _FSDP_NAMES, r"\.fsdp"),
    _Rule(f"{_PIPELINING}/test_schedule_multiproc.py", "torch dist", r"\.pipelining", r"Schedule(Interleaved|ZBV)"),
    _Rule(f"{_PIPELINING}/test_stage.py", "torch dist", r"pipelining\.(stage|_backward)", r"PipelineStage"),
    _Rule(f"{_PIPELINING}/test_backward.py", "torch TestCase", r"pipelining\._backward"),
    _Rule(f"{_PIPELINING}/test_schedule_multiproc.py", "torch dist", r"\.pipelining"),
    _Rule("test/distributed/test_device_mesh.py", f"{_ON_RANKS} init_device_mesh FakeStore", r"\.device_mesh"),
    _Rule("test/distributed/test_functional_api.py", "torch dist TestCase", r"_functional_collectives"),
)
_WITH_RANKS = (
    _Rule(f"{_CHECKPOINT}/test_dtensor_resharding.py", _DISTRIBUTE, r"\.checkpoint"),
    _Rule(f"{_CHECKPOINT}/test_dtensor_resharding.py", _DISTRIBUTE, test=r"checkpoint_id="),
    _Rule(
        f"{_TENSOR}/test_dtensor_compile.py",
        f"{_DTENSOR} Partial _StridedShard dist FakeStore init_device_mesh",
        test=r"\.compile\(",
    ),
    _Rule(f"{_TENSOR}/parallel/test_tp_examples.py", f"{_OWN_BASE} F loss_parallel", r"parallel\.loss"),
    _Rule(f"{_TENSOR}/parallel/test_tp_style.py", f"{_DISTRIBUTE} nn init_device_mesh", r"tensor\.parallel"),
    _Rule(f"{_TENSOR}/test_optimizers.py", f"{_PLACING} nn", rf"torch\.optim|{_ANY_OP}", r"\.optim\."),
    _Rule(f"{_TENSOR}/test_embedding_ops.py", _DISTRIBUTE, r"_embedding_ops"),
    # Lookups have code in the dispatcher and in the placements too.
    _Rule(f"{_TENSOR}/test_embedding_ops.py", _DISTRIBUTE, test=r"\.embedding\("),
    _Rule(f"{_TENSOR}/test_matrix_ops.py", _OPS, _ANY_OP, r"scaled_dot_product|_(scaled|grouped)_mm|\.t\(\)"),
    _Rule(f"{_TENSOR}/test_convolution_ops.py", f"{_DISTRIBUTE} nn F", _ANY_OP, r"\.conv\dd\("),
    _Rule(f"{_TENSOR}/test_random_ops.py", _DISTRIBUTE, rf"random|{_ANY_OP}", r"dropout\(|\.(normal|uniform)_\("),
    _Rule(f"{_TENSOR}/test_view_ops.py", _OPS, r"_view_ops"),
    _Rule(f"{_TENSOR}/test_view_ops.py", _OPS, _ANY_OP, r"\.(reshape|squeeze|transpose_)\("),
    _Rule(f"{_TENSOR}/test_pointwise_ops.py", f"{_OWN_BASE} Partial", r"_pointwise_ops"),
    _Rule(f"{_TENSOR}/test_pointwise_ops.py", f"{_OWN_BASE} Partial", _ANY_OP, r"\.(exp_|hardswish|threshold)\b"),
    _Rule(f"{_TENSOR}/test_math_ops.py", _OPS, r"_math_ops|_nonlinear_redux|clip_grad"),
    _Rule(f"{_TENSOR}/test_math_ops.py", _OPS, _ANY_OP, r"\.(linalg|amax|argmax|topk|cholesky\w*|\w*(norm|_loss))\b"),
    _Rule(f"{_TENSOR}/test_tensor_ops.py", _OPS, r"tensor\.(_ops|_decompositions|_sharding_prop)"),
    _Rule(f"{_TENSOR}/test_redistribute.py", _OPS, r"_redistribute|placement_types"),
    _Rule(f"{_TENSOR}/test_utils.py", f"{_OPS} _StridedShard TestCase", r"tensor\._utils"),
    _Rule(f"{_TENSOR}/test_dtensor.py", _OPS),
)
_WITHOUT_RANKS = (
    # No test with ranks can go here: the file has another `with_comms`, that of ShardedTensor.
    _Rule(f"{_CHECKPOINT}/test_file_system_checkpoint_cpu.py", "torch dist TestCase", r"\.checkpoint"),
    _Rule(f"{_TENSOR}/test_tensor_ops.py", _OPS, r"tensor\._decompositions"),
    _Rule("test/dynamo/test_package.py", "torch CompilePackage", r"_dynamo\.package"),
    # Sizes that are marked as dynamic are not unbacked.
    _Rule("test/test_dynamic_shapes.py", "torch TestCase make_fx", r"_inductor", r"mark_dynamic"),
    _Rule("test/inductor/test_unbacked_symints.py", "torch", r"_inductor"),
    _Rule("test/test_dynamic_shapes.py", "torch TestCase make_fx"),
)


def file_for(edited_module: str, test: str, has_ranks: bool) -> UpstreamTestFile:
    rules = (*_ALWAYS, *(_WITH_RANKS if has_ranks else _WITHOUT_RANKS))
    rule = next(rule for rule in rules if re.search(rule.module, edited_module) and re.search(rule.test, test))
    return UpstreamTestFile(rule.path, rule.names)
