from dtensor_fixes.patching.record import Decorate, Fix, Releases, aten, attributes
from dtensor_fixes.sharding.kinds import Rule

FIX = Fix(
    id="partial-in-place",
    symptom="fill_ on a pending sum counts once for each rank, and other in-place ops on one are silently lost",
    cause=(
        "fill_ writes its value into every rank's term. An in-place op that needs the total runs on a reduced copy, "
        "which is then dropped: 2.10 began to refuse that, but not for foreach ops."
    ),
    change=(
        "The result is split into terms again and written back, so the tensor keeps its placements and its views "
        "stay valid. What torch refuses is still refused."
    ),
    affected=Releases("2.9"),
    patches=(
        Decorate(
            "torch.distributed.tensor._dispatch:OpDispatcher.redistribute_local_args",
            by="write_back",
            reads=attributes(
                "torch.distributed.tensor._op_schema:OpInfo",
                "flat_args_schema local_args local_kwargs args_tree_spec output_sharding",
            ),
        ),
        Rule("fills_terms", aten("fill_.Scalar"), concerns="Partial"),
        Rule("reduces_own_tensor", concerns="Partial", releases=Releases("2.9", "2.9")),
    ),
    requires=("negative-norm-partial",),
)
