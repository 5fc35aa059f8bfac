from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes

FIX = Fix(
    id="mean-loss",
    symptom="Mean cross entropy over a sharded batch is wrong with ignored labels or class weights",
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
    patches=(
        Decorate(
            "torch.distributed.tensor._dispatch:OpDispatcher.dispatch",
            by="with_global_mean_loss",
            reads=attributes("torch.distributed.tensor._dispatch:OpDispatcher", "_custom_op_handlers"),
            releases=Releases("2.9", "2.9"),
        ),
        # The C++ dispatcher calls this on a cache miss. It returns, and never caches, a result that is not a sharding.
        Decorate(
            "torch.distributed.tensor._dispatch:OpDispatcher._propagate_op_sharding_dispatch_slow_path",
            by="with_global_mean_loss",
            reads=attributes("torch.distributed.tensor._dispatch:OpDispatcher", "_custom_op_handlers"),
            releases=Releases("2.10", "2.13"),
        ),
    ),
    landmarks=("torch.distributed.tensor._ops._math_ops:nll_loss_forward_strategy",),
)
