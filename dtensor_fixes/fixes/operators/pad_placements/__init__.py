from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import STRATEGIES

FIX = Fix(
    id="pad-placements",
    symptom="F.pad on a mesh of several dimensions drops a reduction that is pending on any but the first",
    silent=True,
    cause=(
        "The strategy for constant_pad_nd replicates its input, but lists one placement whatever the mesh. The "
        "other mesh dimensions are neither redistributed nor recorded in the result."
    ),
    change="The input is replicated over every mesh dimension, and the result says so.",
    affected=Releases("2.9", "2.11"),
    patches=(Entry(STRATEGIES, "replicated_only", aten("constant_pad_nd.default")),),
    landmarks=("torch.distributed.tensor._ops._matrix_ops:constant_pad_nd_strategy",),
)
