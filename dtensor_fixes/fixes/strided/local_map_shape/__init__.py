from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="local-map-shape",
    symptom="local_map over uneven shards gives its outputs a wrong global shape",
    silent=True,
    cause="It takes each output's global size to be its local size times the number of ranks.",
    change=(
        "If an input is uneven, the ranks add up the sizes of each sharded output, at the first call with those "
        "shapes or while it is compiled. Local tensors that are not the chunks of that shape are refused on every rank."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.tensor.experimental._func_map:_local_map_wrapped",
            "measure_uneven_outputs",
            before=return_of(using="flat_dist_out"),
        ),
    ),
)
