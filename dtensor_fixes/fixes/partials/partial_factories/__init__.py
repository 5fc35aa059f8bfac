from dtensor_fixes.patching.anchors import TOP_LEVEL, assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="partial-factories",
    symptom="ones, full or randn with a Partial placement gathers to its value times the number of ranks",
    silent=True,
    cause="Every rank fills its local tensor with the whole value, although the placement makes that one term.",
    change="The value is split into terms that reduce to it.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.tensor._api:_dtensor_init_helper",
            "split_into_terms",
            after=assignment_to("spec", inside=TOP_LEVEL),
        ),
    ),
)
