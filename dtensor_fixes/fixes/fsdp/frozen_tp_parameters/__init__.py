from dtensor_fixes.patching.anchors import assignment_to, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_STYLE = "torch.distributed.tensor.parallel.style"
_UP_TO_2_10 = Releases("2.9", "2.10")

FIX = Fix(
    id="frozen-tp-parameters",
    symptom="parallelize_module unfreezes parameters, so a frozen base model is trained",
    silent=True,
    cause=(
        "SequenceParallel makes new parameters, which require a gradient by default. Before 2.11, the other styles and "
        "distribute_module have the same fault."
    ),
    change="A new parameter requires a gradient only if the old one did.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            f"{_STYLE}:SequenceParallel._replicate_module_fn",
            "keep_requires_grad",
            after=assignment_to("replicated_param"),
            may_follow=True,
        ),
        *(
            Edit(f"{_STYLE}:{method}", "as_frozen_as_param", _UP_TO_2_10, replace=call_of("Parameter"), may_follow=True)
            for method in (
                "ColwiseParallel._partition_linear_fn",
                "ColwiseParallel._partition_embedding_fn",
                "RowwiseParallel._partition_embedding_fn",
            )
        ),
        *(
            Edit(
                f"{_STYLE}:RowwiseParallel._partition_linear_fn",
                f"as_frozen_as_{name}",
                _UP_TO_2_10,
                replace=call_of("Parameter", using=name),
                may_follow=True,
            )
            for name in ("weight", "bias")
        ),
        Edit(
            "torch.distributed.tensor._api:distribute_module",
            "as_frozen_as_param",
            _UP_TO_2_10,
            replace=call_of("Parameter"),
        ),
    ),
)
