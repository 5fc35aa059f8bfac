from dtensor_fixes.patching.anchors import START, TOP_LEVEL, branch_on, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_API = "torch.distributed.tensor._api"
_UP_TO_2_11 = Releases("2.9", "2.11")
_IF_PLACED_OTHERWISE = branch_on("grad_output placements")

FIX = Fix(
    id="second-derivatives",
    symptom="A gradient penalty through DTensor.from_local loses terms",
    silent=True,
    cause=(
        "The backward pass of from_local redistributes local tensors, which cuts the graph that create_graph=True "
        "records. It also takes the second gradient of a Partial to be the same on all ranks. Before 2.12, to_local "
        "and redistribute cut the graph too."
    ),
    change=(
        "While a graph is recorded, the backward pass is made of differentiable calls, and the second gradient has the "
        "placements of the input."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#160313",),
    patches=(
        Edit(f"{_API}:_ToTorchTensor.backward", "wrap_in_the_graph", _UP_TO_2_11, before=return_of(inside=TOP_LEVEL)),
        Edit(
            "torch.distributed.tensor._redistribute:Redistribute.backward",
            "redistribute_in_the_graph",
            _UP_TO_2_11,
            before=START,
        ),
        Edit(
            f"{_API}:_FromTorchTensor.backward",
            "unwrap_as_placed",
            Releases("2.9", "2.10"),
            before=_IF_PLACED_OTHERWISE,
        ),
        Edit(f"{_API}:_FromTorchTensor.backward", "unwrap_in_the_graph", Releases("2.11"), before=_IF_PLACED_OTHERWISE),
    ),
)
