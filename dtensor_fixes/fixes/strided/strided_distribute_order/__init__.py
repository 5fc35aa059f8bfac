from dtensor_fixes.patching.anchors import loop_over
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="strided-distribute-order",
    symptom="distribute_tensor and full state dicts give an uneven FSDP + TP parameter other rows than fully_shard",
    silent=True,
    cause=(
        "distribute_tensor cuts along the mesh dimensions from left to right, although the split factors of FSDP over "
        "TP say that TP cuts first. For an uneven size the result is other rows, or a failed assertion in the "
        "scatter. set_model_state_dict(full_state_dict=True) goes through it."
    ),
    change=(
        "An uneven dimension whose split factors encode an order is replicated, then cut locally in that order. Even "
        "sizes take the same path as before."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.tensor._api:distribute_tensor", "cut_uneven_dims_last", replace=loop_over("placements")
        ),
    ),
)
