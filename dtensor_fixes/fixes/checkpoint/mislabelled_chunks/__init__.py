from dtensor_fixes.patching.anchors import START, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

_READER = "torch.distributed.checkpoint.filesystem:FileSystemReader"

FIX = Fix(
    id="mislabelled-chunks",
    symptom="A checkpoint that was saved from an uneven FSDP + TP parameter does not load",
    errors=("mismatch sizes", "exceeds dimension size"),
    cause=(
        "From 2.10, saving labels each rank's rows with the offset and size that cutting from left to right would "
        "give. For some sizes those labels cover the tensor, so the save succeeds, but the last chunks hold other "
        "rows than they say. Every release reads such a file by its labels."
    ),
    change=(
        "Where the labels have that pattern and the last chunk's data contradicts its label, the chunks are labelled "
        "again from their data. If the save dropped rows, loading that tensor raises an error that says so."
    ),
    workaround="The files are wrong already. The reader tells them by the pattern of their labels.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            f"{_READER}.read_metadata",
            "relabel_chunks",
            before=return_of(),
            reads=attributes(_READER, "fs path transforms _slice_file"),
        ),
        Edit(f"{_READER}.prepare_local_plan", "refuse_incomplete_tensors", before=START),
    ),
)
