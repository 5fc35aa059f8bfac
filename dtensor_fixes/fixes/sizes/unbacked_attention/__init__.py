from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-attention",
    symptom="scaled_dot_product_attention does not compile with a data-dependent batch or length",
    errors=(GUARD_ERROR,),
    cause="The choice of a kernel compares the batch sizes and asks whether a length is 0.",
    change="Assert equal batch sizes at run time, and use the unfused kernel where a length may be 0.",
    affected=Releases("2.9", "2.14"),
    patches=(Entry(KERNELS, "meta_overrides.attention:attention", aten("scaled_dot_product_attention.default")),),
    landmarks=("torch._dynamo.variables.torch:TorchInGraphFunctionVariable.call_function",),
    # 2.14 has that fault too, behind this one.
    requires=("unbacked-attention-heads",),
)
