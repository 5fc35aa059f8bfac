from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="mean-loss",
    symptom="Mean cross entropy over a sharded batch is wrong with ignored labels or class weights",
    silent=True,
    cause=(
        "The strategy of nll_loss declares the ranks' means to be Partial('avg'). Their average is the mean of the "
        "batch only if all ranks hold the same total weight."
    ),
    change=(
        "Take the summed loss and the total weight on each rank, reduce both in one all-reduce, and divide. The "
        "backward pass then finds the total weight replicated and needs no collective of its own."
    ),
    affected=Releases("2.9", "2.13"),
    reports=("pytorch/pytorch#185167",),
    patches=(Step(Stage.REROUTE, "over_whole_batch", aten("nll_loss_forward.default nll_loss2d_forward.default")),),
    landmarks=("torch.distributed.tensor._ops._math_ops:nll_loss_forward_strategy",),
)
