from dtensor_fixes.patching.anchors import call_of, return_of, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

_DTENSOR = "torch.distributed.tensor._api:DTensor"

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
        "__tensor_unflatten__ turns the flag off if a shard order was flattened, since a strided spec has one exactly "
        "when the flag is off. __coerce_same_metadata_as_tangent__ gives a strided gradient the traced shard order and "
        "the flag that goes with it."
    ),
    affected=Releases("2.12"),
    patches=(
        Edit(
            f"{_DTENSOR}.__tensor_unflatten__",
            "keep_shard_order",
            replace=call_of("DTensorSpec", using="shard_order"),
            reads=attributes(
                "torch.distributed.tensor._dtensor_spec:DTensorSpec", "shard_order use_strided_shard_as_shard_order"
            ),
        ),
        Edit(f"{_DTENSOR}.__tensor_unflatten__", "note_kept_order", before=return_of()),
        Edit(
            f"{_DTENSOR}.__coerce_same_metadata_as_tangent__",
            "match_shard_order",
            replace=value_of(return_of(using="redistribute")),
        ),
    ),
    witnesses=(f"{_DTENSOR}.__tensor_flatten__",),
    # Only with it do the placements alone decide which rows a shard holds, so that a gradient may be relabelled.
    requires=("strided-redistribute-order",),
)
