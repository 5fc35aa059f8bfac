from dtensor_fixes.patching.record import Entry, Fix, Releases
from dtensor_fixes.sharding.cuda_ops import ATTENTION_BACKWARD
from dtensor_fixes.sharding.kinds import CACHE_KEYS, Stage, Step

FIX = Fix(
    id="attention-dropout",
    symptom="Attention with dropout on a GPU has the gradients of another mask than its result",
    silent=True,
    cause=(
        "The backward kernel draws the mask again, by positions in the local tensors. Its plan is the cheapest for "
        "its own inputs, so it may shard the heads where the forward op has sharded the batch, or nothing."
    ),
    change="With dropout, the backward op runs in the placements of the forward op's result.",
    workaround="The strategies still offer the other placements. Another schema is planned in their place.",
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REPLAN, "plan_like_forward", ATTENTION_BACKWARD),
        Entry(CACHE_KEYS, "with_dropout_probability", ATTENTION_BACKWARD),
    ),
)
