from dtensor_fixes.fixes.fsdp.targets import GROUP, PARAM
from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="deferred-all-reduce",
    symptom="With set_requires_all_reduce(False), HSDP adds a gradient to another parameter's, or to the next step's",
    silent=True,
    errors=("must match the size of tensor",),
    cause=(
        "The gradients that await the all-reduce are one flat buffer, with no record of whose they are. A microbatch "
        "that uses other parameters is added to it as it lies, and one that skips the unit leaves it for the next step."
    ),
    change="The buffer's parameters are remembered. It grows for a new one, and one that is unused contributes zeros.",
    affected=Releases("2.9", "2.14"),
    patches=(
        Edit(
            f"{GROUP}.post_backward",
            "line_up_with_deferred_grads",
            before=branch_on("fsdp_params_with_grad"),
            reads=(
                *attributes(GROUP, "_partial_reduce_output all_reduce_grads comm_ctx device_handle"),
                *attributes(PARAM, "_orig_size padded_sharded_param_size"),
            ),
        ),
    ),
)
