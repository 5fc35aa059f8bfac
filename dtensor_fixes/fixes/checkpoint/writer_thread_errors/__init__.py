from dtensor_fixes.patching.anchors import argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_WRITE = "torch.distributed.checkpoint.filesystem:_FileSystemWriter._write_data"

FIX = Fix(
    id="writer-thread-errors",
    symptom="With thread_count above 1, a save that could not write a file reports success",
    silent=True,
    cause="An exception ends the thread that it is raised in, and the results of the other threads are committed.",
    change="The first error of a writing thread is raised once all have ended, so no metadata is written.",
    affected=Releases("2.9", "2.15"),
    patches=(
        Edit(_WRITE, "queueing_errors", replace=argument_of(call_of("Thread"), "target")),
        Edit(_WRITE, "raising_errors", replace=call_of("get_nowait")),
    ),
)
