from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Rule

FIX = Fix(
    id="gather-pairing",
    symptom="gather and scatter_add pair the wrong rows when the index is shorter than the tensor",
    cause=(
        "Their strategies shard the tensor, the index and the source along one dimension without comparing their "
        "sizes there. Tensors of different lengths are cut at different rows."
    ),
    change="Such a plan is made again with the inputs gathered.",
    affected=Releases("2.9"),
    patches=(Rule("pairs_other_rows", aten("gather.default scatter_add.default scatter_add_.default")),),
    requires=("in-place-redistribution",),
)
