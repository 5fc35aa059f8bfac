from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_FILESYSTEM = "torch.distributed.checkpoint.filesystem"

FIX = Fix(
    id="unflushed-checkpoint",
    symptom="A checkpoint that was reported as saved can be cut short if the machine then fails",
    silent=True,
    cause=(
        "With sync_files, which is the default, each file is synced while Python still buffers its last bytes. For "
        "small metadata that is the whole file."
    ),
    change="The stream is flushed before it is synced.",
    affected=Releases("2.9", "2.13"),
    patches=(
        Edit(f"{_FILESYSTEM}:_write_files_from_queue", "flush_data", before=statement_calling("fsync")),
        Edit(f"{_FILESYSTEM}:_FileSystemWriter.finish", "flush_metadata", before=statement_calling("fsync")),
    ),
)
