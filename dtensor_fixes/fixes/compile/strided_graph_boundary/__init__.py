from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes

FIX = Fix(
    id="strided-graph-boundary",
    symptom="A flattened sequence-parallel activation cannot enter or leave a compiled graph",
    errors=("DTensorSpec doesn't allow specify shard_order",),
    cause=(
        "__tensor_unflatten__ does not restore use_strided_shard_as_shard_order=False, so the flag defaults to True "
        "and conflicts with the shard order that was flattened. A gradient whose flag differs from the traced one is "
        "not brought into line either."
    ),
    change=(
        "Both places derive the flag from the flattened shard order, which a strided spec has exactly when the flag "
        "is off."
    ),
    affected=Releases("2.12"),
    patches=(
        Decorate(
            "torch.distributed.tensor._api:DTensor.__tensor_unflatten__",
            by="keeping_shard_order",
            reads=attributes(
                "torch.distributed.tensor._dtensor_spec:DTensorSpec", "shard_order use_strided_shard_as_shard_order"
            ),
        ),
        Decorate(
            "torch.distributed.tensor._api:DTensor.__coerce_same_metadata_as_tangent__", by="matching_shard_order"
        ),
    ),
    witnesses=("torch.distributed.tensor._api:DTensor.__tensor_flatten__",),
    requires=("strided-redistribute-order",),
)
