from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

_PROPAGATOR = "torch.distributed.tensor._ops._view_ops:_ViewShardingPropagator"

FIX = Fix(
    id="strided-dynamic-flatten",
    symptom="Flattening a sequence-parallel activation cannot be compiled with a dynamic batch size",
    errors=("symbolic _StridedShard split_factor",),
    cause=(
        "The flattened dimension becomes a _StridedShard whose split factor is the batch size. A placement holds an "
        "int, so a backed SymInt is refused."
    ),
    change=(
        "The backed sizes that multiply to the split factor are specialized, with a guard, so a new batch size "
        "recompiles. No guard is added on the sharded dimension itself."
    ),
    affected=Releases("2.13"),
    patches=(
        Edit(
            f"{_PROPAGATOR}._rewrite_plain_shard",
            "specialize_split_factor",
            before=assignment_to("split_factor", using="local_tensor_shapes"),
            reads=attributes(_PROPAGATOR, "global_input_shape"),
        ),
    ),
)
