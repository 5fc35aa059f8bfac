from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, Wrap

_RESHARDER = "torch_checkpointing.default_resharder"

FIX = Fix(
    id="interleaved-resharding",
    library="torch-checkpointing",
    symptom="torch_checkpointing puts the wrong rows into, or takes them from, an interleaved shard when it reshards",
    silent=True,
    cause=(
        "DefaultResharder takes each rank's shard for one box that starts at its first element, and so does the "
        "export to Hugging Face files. A _StridedShard that no Shard follows holds several separate runs of rows."
    ),
    change=(
        "Loads are planned box by box. The export is refused, and so is changing a layout that fully_shard may have "
        "made by cutting an interleaved dimension again, since its placements do not say which rows a rank holds."
    ),
    affected=Releases("0.1"),
    patches=(
        Wrap(f"{_RESHARDER}:DefaultResharder._generate_load_plans", by="planning_box_by_box"),
        Edit(f"{_RESHARDER}:compute_local_shard_info", "refuse_several_boxes", before=return_of()),
    ),
    # What carries the plans out, and what reads the placements.
    witnesses=(f"{_RESHARDER}:DefaultResharder._execute_load_plans", f"{_RESHARDER}:_to_dtensor_placements"),
)
