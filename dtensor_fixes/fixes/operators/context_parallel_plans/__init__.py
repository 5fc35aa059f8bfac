from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes
from dtensor_fixes.sharding.cuda_ops import ATTENTION
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

FIX = Fix(
    id="context-parallel-plans",
    symptom="Outside context_parallel, attention on a GPU over a sharded sequence sees only each rank's own keys",
    silent=True,
    cause="The plan that leaves the sequence sharded is right only for ring attention, but is on offer at all times.",
    change="Only ring attention gets it, and caches it under a key of its own.",
    workaround=REVIEW_ONLY,
    affected=Releases("2.9", "2.9"),
    patches=(
        Step(Stage.REVIEW, "cuts_sequence_without_ring", ATTENTION),
        Edit(
            "torch.distributed.tensor.experimental._attention:_sdpa_handler",
            "key_apart",
            before=statement_calling("propagate"),
            reads=attributes(
                "torch.distributed.tensor._op_schema:OpSchema", "op args_schema kwargs_schema schema_info"
            ),
            may_follow=True,
        ),
    ),
    requires=("kernel-layouts",),
)
