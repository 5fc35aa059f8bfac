from dtensor_fixes.patching.anchors import call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_GUARDS = "torch._dynamo.guards"

FIX = Fix(
    id="mask-guard",
    symptom="Compiled code cannot take the result of a row-sharded embedding, as it must after a graph break",
    errors=("Guard failed on the same frame it was created", "Please convert all Tensors to FakeTensors"),
    cause=(
        "Dynamo guards on a deep copy of the spec. Masked partials are equal only if they share one mask buffer, so "
        "the copy does not even equal its original."
    ),
    change="The copy keeps the placements themselves, which are immutable.",
    affected=Releases("2.10"),
    patches=(
        Edit(
            f"{_GUARDS}:GuardBuilder.DTENSOR_SPEC_MATCH",
            "keep_placements_in_guard",
            Releases("2.10", "2.11"),
            replace=call_of("deepcopy"),
        ),
        Edit(f"{_GUARDS}:extract_dtensor_spec", "keep_placements", Releases("2.12"), replace=call_of("deepcopy")),
    ),
    # Without the first, the mask is still to be applied; without the second, the graph would not reduce the rows.
    requires=("lookup-mask", "traced-partial-input"),
)
