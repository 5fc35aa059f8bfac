from dtensor_fixes.patching.anchors import return_of, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="v-schedule-self-send",
    symptom="A V-shaped schedule fails on its first step with gloo",
    errors=("Pair is not connected",),
    cause="To connect, each stage sends to its neighbours, also to one on its own rank. Gloo cannot do that.",
    change="A stage on the CPU sends only to other ranks.",
    affected=Releases("2.10", "2.11"),
    patches=(
        Edit(
            "torch.distributed.pipelining.stage:_PipelineStageBase._get_init_p2p_neighbors_ops",
            "with_other_ranks_only",
            replace=value_of(return_of()),
        ),
    ),
    # From 2.12, stages that are built by hand connect in another way.
    landmarks=("torch.distributed.pipelining.schedules:PipelineScheduleMulti._initialize_stages",),
)
