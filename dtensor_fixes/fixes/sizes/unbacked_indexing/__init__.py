from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR, call_rules
from dtensor_fixes.patching.record import DECOMPOSITIONS, KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-indexing",
    symptom="roll, cummax, take, searchsorted, arange and other routing ops do not compile with a data-dependent size",
    errors=(GUARD_ERROR, "Pending unbacked symbols"),
    cause=(
        "Their kernels branch on whether the input is empty, or compare two unbacked sizes. arange reads tensor "
        "bounds where Dynamo does not see it, and one_hot does the same with the number of classes."
    ),
    change=(
        "Assert equal sizes at run time, use a formula that holds for any size, and read those numbers in the graph."
    ),
    workaround=(
        "Some of the guards are in C++ or in Python functions that eager code shares. A Python kernel, or a rule in "
        "Dynamo, stands in for those."
    ),
    affected=Releases("2.9"),
    patches=(
        call_rules("meta_overrides.indexing:indexing_calls"),
        Entry(KERNELS, "meta_overrides.indexing:cummax_or_cummin", aten("cummax.default cummin.default")),
        Entry(KERNELS, "meta_overrides.indexing:cummaxmin_backward", aten("cummaxmin_backward.default")),
        Entry(KERNELS, "meta_overrides.indexing:repeat_interleave", aten("repeat_interleave.self_Tensor")),
        Entry(DECOMPOSITIONS, "meta_overrides.indexing:roll", aten("roll.default")),
        Entry(KERNELS, "meta_overrides.indexing:searchsorted", aten("searchsorted.Tensor searchsorted.Scalar")),
        Entry(KERNELS, "meta_overrides.indexing:take", aten("take.default")),
        Entry(KERNELS, "meta_overrides.indexing:take_along_dim", aten("take_along_dim.default")),
    ),
    reports=("pytorch/pytorch#158058",),
)
