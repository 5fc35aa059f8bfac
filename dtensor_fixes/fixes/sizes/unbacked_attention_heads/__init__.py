from dtensor_fixes.patching.record import KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-attention-heads",
    symptom="Compiled attention on a CPU kills the process when a data-dependent batch of 3-D inputs is empty",
    cause=(
        "The choice of a kernel assumes that an unbacked size is not 0. The fused kernel takes the batch of 3-D inputs "
        "for the heads, and divides by their number."
    ),
    change="On a CPU, use the unfused kernel where the number of heads may be 0.",
    workaround=(
        "The guard is in a C++ composite kernel, which a Python kernel stands in for. The repair belongs in the C++."
    ),
    affected=Releases("2.14"),
    patches=(
        Entry(
            KERNELS, "meta_overrides.attention:attention_with_any_heads", aten("scaled_dot_product_attention.default")
        ),
    ),
    landmarks=("torch._dynamo.variables.torch:TorchInGraphFunctionVariable.call_function",),
)
