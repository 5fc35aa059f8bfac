from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="in-place-reshape",
    symptom="squeeze_ and t_ leave a DTensor with its old shape, so vector @ matrix has a dimension too many",
    cause=(
        "After an in-place op, the dispatcher updates a DTensor's spec and shape only if its placements have changed. "
        "matmul makes a vector a one-row matrix and takes that dimension away again with squeeze_."
    ),
    change="An op that reshapes in place updates the spec, the shape and the strides, whatever the placements.",
    affected=Releases("2.13"),
    patches=(
        Decorate(
            "torch.distributed.tensor._dispatch:OpDispatcher._dispatch_fast_path_python_tail",
            by="following_in_place_reshapes",
        ),
    ),
)
