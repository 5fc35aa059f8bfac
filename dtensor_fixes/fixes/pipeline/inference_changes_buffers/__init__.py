from dtensor_fixes.patching.anchors import assignment_to, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="inference-changes-buffers",
    symptom="A pipeline's first step spoils running statistics, counters and other buffers",
    silent=True,
    cause=(
        "To learn its shapes, each stage runs once on a made-up input, in training mode. From 2.12 that input is "
        "uninitialized memory, so BatchNorm's statistics can even become NaN."
    ),
    change="The buffers get their values back after that run.",
    affected=Releases("2.9", "2.13"),
    patches=(
        Edit(
            "torch.distributed.pipelining.stage:PipelineStage._shape_inference",
            "keep_buffers_of_stage",
            Releases("2.9", "2.11"),
            replace=assignment_to("outputs", using="submod"),
        ),
        Edit(
            "torch.distributed.pipelining.schedules:_PipelineSchedule._initialize_pp_stages",
            "keep_buffers_of_stages",
            Releases("2.12", "2.13"),
            replace=statement_calling("fork_rng"),
        ),
    ),
)
