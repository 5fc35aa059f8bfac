from dtensor_fixes.patching.record import Decorate, Fix, Releases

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
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
            by="keep_masks_valid",
        ),
    ),
    requires=("partial-in-place",),
)
