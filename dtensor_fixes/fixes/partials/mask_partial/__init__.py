from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Rule

_LOOKUPS = aten("embedding gather")
# They leave every element where the mask expects it, and keep zero at zero.
_MASK_PRESERVING_OPS = aten(
    "alias clone detach detach_ to _to_copy view div div_ mul mul_ neg neg_ "
    "_foreach_div _foreach_div_ _foreach_mul _foreach_mul_ _foreach_neg _foreach_neg_"
)

FIX = Fix(
    id="mask-partial",
    symptom="A lookup in a table whose rows are sharded twice fails or returns other rows, as do ops on its result",
    cause=(
        "The lookup leaves a masked partial, whose mask assumes that one mesh dimension cuts the table into plain "
        "chunks and is applied only when the result is reduced. Strategies offer it for tables that are cut twice, "
        "and carry it through ops that move elements or add to them."
    ),
    change=(
        "A table is gathered until one plain cut of its rows remains. A masked partial stays pending only through "
        "copies, casts and scaling."
    ),
    errors=("MaskBuffer has been materialized with conflicting data",),
    affected=Releases("2.9"),
    patches=(
        Rule("looks_up_in_scattered_rows", _LOOKUPS, concerns="Partial"),
        Rule("moves_masked_elements", _MASK_PRESERVING_OPS, concerns="Partial"),
        Rule("leaves_mask_pending", except_ops=_LOOKUPS + _MASK_PRESERVING_OPS, concerns="Partial"),
    ),
    requires=("partial-in-place",),
)
