from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="candidate-order",
    symptom="Ranks choose different placements for an op on a Partial, and then mix up their shards or hang",
    silent=True,
    cause=(
        "For an op that is planned through its decomposition, the candidate placements are taken from a set. The hash "
        "of a Partial is that of a string, which differs from process to process, and of candidates that cost the same "
        "the first wins."
    ),
    change=(
        "Candidates that include a Partial are sorted: shards, then Replicate, then partials. Other placements hash "
        "alike in all processes, so their order, and the plans that follow from it, stay as they are."
    ),
    affected=Releases("2.11"),
    patches=(
        Edit(
            "torch.distributed.tensor._decompositions:DecompShardingStrategy._get_candidate_placements",
            "sort_options",
            replace=statement_calling("append", using="candidates options"),
        ),
    ),
)
