from dtensor_fixes.patching.record import Fix, Releases, Replace

FIX = Fix(
    id="loss-parallel-gradient",
    symptom="Under loss_parallel(), any loss on log_softmax but nll_loss trains on a wrong gradient",
    silent=True,
    cause=(
        "To save a collective, the backward of nll_loss also does the work of log_softmax, whose own backward is the "
        "identity. A gradient that reaches log_softmax from anywhere else passes through unchanged."
    ),
    change=(
        "Let each op compute its own gradient. nll_loss notes on its result which entries it set; if that very "
        "tensor reaches log_softmax, the row sums are known without a collective, and otherwise they are all-reduced."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#190746",),
    patches=(
        Replace("torch.distributed.tensor.parallel.loss:_nll_loss_and_log_softmax_backward", by="nll_loss_backward"),
        Replace(
            "torch.distributed.tensor.parallel.loss:_log_softmax_backward_handler",
            by="log_softmax_backward_handler",
            tables="loss_handler_tables",
        ),
    ),
    witnesses=(
        "torch.distributed.tensor.parallel.loss:_nll_loss_backward_handler",
        "torch.distributed.tensor.parallel.loss:_log_softmax_handler",
    ),
)
