"""Which of torch's test files a fix's test goes into. Wheels ship none, so all that is known of them is here."""

from __future__ import annotations

import re
from typing import NamedTuple

_DTENSOR = "torch DTensorTestBase with_comms DTensor Replicate Shard"
_OPS = f"{_DTENSOR} Partial distribute_tensor init_device_mesh"
_FOLDER = "test/distributed/tensor"


class UpstreamTestFile(NamedTuple):
    path: str
    # Names that it imports at its top, which a test may use as they are.
    names: str


# Each for the edited modules that its pattern is found in; the first that fits is taken.
_BY_MODULE = {
    r"\.checkpoint|_state_dict": (
        "test/distributed/checkpoint/test_dtensor_resharding.py",
        f"{_DTENSOR} distribute_tensor",
    ),
    r"\.fsdp": ("test/distributed/_composable/fsdp/test_fully_shard_training.py", "torch dist nn fully_shard"),
    r"\.pipelining": ("test/distributed/pipelining/test_schedule_multiproc.py", "torch dist"),
}
_WITH_RANKS = {
    r"_embedding_ops": (f"{_FOLDER}/test_embedding_ops.py", f"{_DTENSOR} distribute_tensor"),
    r"_math_ops": (f"{_FOLDER}/test_math_ops.py", _OPS),
    r"tensor\.(_ops|_decompositions|_sharding_prop)": (f"{_FOLDER}/test_tensor_ops.py", _OPS),
    r"_redistribute|placement_types": (f"{_FOLDER}/test_redistribute.py", _OPS),
    r"tensor\._utils": (f"{_FOLDER}/test_utils.py", f"{_OPS} _StridedShard TestCase"),
    r"": (f"{_FOLDER}/test_dtensor.py", _OPS),
}
_COMPILED_WITH_RANKS = {
    r"": (f"{_FOLDER}/test_dtensor_compile.py", f"{_DTENSOR} Partial _StridedShard dist FakeStore init_device_mesh"),
}
_WITHOUT_RANKS = {
    r"tensor\._decompositions": (f"{_FOLDER}/test_tensor_ops.py", _OPS),
    r"_dynamo\.package": ("test/dynamo/test_package.py", "torch CompilePackage"),
    r"": ("test/test_dynamic_shapes.py", "torch TestCase make_fx"),
}


def file_for(edited_module: str, test: str, has_ranks: bool) -> UpstreamTestFile:
    others = _WITHOUT_RANKS
    if has_ranks:
        others = _COMPILED_WITH_RANKS if ".compile(" in test else _WITH_RANKS
    # Lookups have code in the dispatcher and in the placements too.
    subject = f"{edited_module} _embedding_ops" if ".embedding(" in test else edited_module
    files = (file for pattern, file in {**_BY_MODULE, **others}.items() if re.search(pattern, subject))
    return UpstreamTestFile(*next(files))
