from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="mxfp4-columns",
    symptom="Of a weight that is stored as MXFP4 blocks, only one column in 32 is loaded",
    silent=True,
    cause=(
        "QuantizedHuggingFaceStorageReader gives the tensor its dequantized size, but leaves its chunks counted in "
        "groups of 32 values. Reads are planned from the chunks, so they end at the number of groups."
    ),
    change="The chunks are counted in values too.",
    affected=Releases("2.10", "2.15"),
    patches=(
        Edit(
            "torch.distributed.checkpoint.quantized_hf_storage:QuantizedHuggingFaceStorageReader.read_metadata",
            "count_chunks_in_values",
            after=assignment_to("tensor_metadata.size"),
        ),
    ),
)
