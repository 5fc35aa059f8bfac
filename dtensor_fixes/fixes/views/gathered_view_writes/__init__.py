from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, PYTHON_DISPATCH

_DTENSOR = "torch.distributed.tensor._api:DTensor"

FIX = Fix(
    id="gathered-view-writes",
    symptom="A view along a sharded dimension, such as w[3], loses its writes and misses those to its base",
    silent=True,
    cause="Such a view has to gather its base first, so it is a view of a copy.",
    change=(
        "The copy remembers where it came from. After a write to it, each rank puts its own part back, which takes no "
        "collective if the copy is replicated. A view that a write to its base has left behind raises when it is used."
    ),
    workaround="The view is still one of a copy, and cannot follow every change of its base.",
    affected=Releases("2.9"),
    patches=(
        Decorate(
            f"{DISPATCHER}.redistribute_local_args",
            by="remembering_gathered_copies",
            reads=attributes("torch.distributed.tensor._op_schema:OpInfo", "flat_args_schema local_args"),
        ),
        Decorate(f"{DISPATCHER}.wrap", "tracking_views"),
        Decorate(f"{DISPATCHER}.dispatch", "dispatching_and_carrying_back", PYTHON_DISPATCH),
        Decorate(f"{DISPATCHER}._dispatch_fast_path_python_tail", "carrying_back", NATIVE_DISPATCH),
        Decorate("torch.autograd.graph:increment_version", "noticing_unseen_writes"),
        Decorate(f"{_DTENSOR}.to_local", "watching_local_tensors"),
        Decorate(f"{_DTENSOR}.redistribute", "refusing_stale_views"),
    ),
    requires=("strided-gather-order",),
)
