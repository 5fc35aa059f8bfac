from dtensor_fixes.fixes.fsdp.targets import COLLECTIVES, GROUP
from dtensor_fixes.patching.anchors import argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_PRESERVE = "_unsafe_preserve_version_counter"

FIX = Fix(
    id="inference-versions",
    symptom="A forward pass in inference mode fails with one shard, or for a parameter that is not sharded by rows",
    errors=("Inference tensors do not track version counter",),
    cause="These two copies preserve the version of their destination, and an inference tensor has none.",
    change="They leave inference tensors out, as the usual copy does.",
    affected=Releases("2.9", "2.14"),
    patches=(
        Edit(f"{GROUP}.wait_for_unshard", "if_versioned", replace=argument_of(call_of(_PRESERVE), 0)),
        Edit(
            f"{COLLECTIVES}:foreach_all_gather_copy_out",
            "those_versioned",
            replace=argument_of(call_of(_PRESERVE, using="all_gather_outputs"), 0),
        ),
    ),
)
