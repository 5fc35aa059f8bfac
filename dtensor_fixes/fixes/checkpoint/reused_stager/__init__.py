from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="reused-stager",
    symptom="The second async_save with one DefaultStager fails",
    errors=("RecursionError", "KeyError"),
    cause="Each staging ends by closing the copier, which drops its cached buffers and also its table of how to copy.",
    change="Only the cached buffers are dropped.",
    affected=Releases("2.11", "2.12"),
    patches=(
        Edit(
            "torch.distributed.checkpoint.staging:DefaultStager._stage",
            "drop_only_the_buffers",
            replace=statement_calling("close"),
            reads=("torch.distributed.checkpoint._state_dict_stager:StateDictStager._cached_storage_mapping",),
        ),
    ),
)
