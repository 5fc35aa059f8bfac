from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Rule

_LOOKUPS = aten("embedding gather")

FIX = Fix(
    id="mask-partial",
    symptom="A lookup in a table whose rows are sharded twice fails or returns other rows, as do ops on its result",
    silent=True,
    cause=(
        "The lookup leaves a masked partial, whose mask assumes that one mesh dimension cuts the table into plain "
        "chunks. Strategies offer it for tables that are cut twice, and convert other operands to it, which masks "
        "their values as if they were indices."
    ),
    change=(
        "A table is gathered until one plain cut of its rows remains. A masked partial is reduced before an op that "
        "would convert another operand to it."
    ),
    errors=("MaskBuffer has been materialized with conflicting data",),
    workaround="The strategy still offers the unsound placements; a review of the finished plan rejects them.",
    affected=Releases("2.9"),
    patches=(
        Rule("looks_up_in_scattered_rows", _LOOKUPS, concerns="Partial"),
        Rule("masks_values", except_ops=_LOOKUPS, concerns="Partial"),
    ),
    requires=("in-place-redistribution", "lookup-mask"),
)
