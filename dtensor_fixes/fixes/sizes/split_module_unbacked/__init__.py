from dtensor_fixes.patching.record import Fix, Releases, Wrap

MODULE = "torch.fx.passes.split_module"

FIX = Fix(
    id="split-module-unbacked",
    symptom="split_module reports a cycle that does not exist when the graph is cut after a boolean mask or nonzero",
    errors=("cycle exists between partitions!",),
    cause=(
        "A tensor that crosses a cut takes its size symbols along, each from the first node whose value is that "
        "symbol. For a data-dependent size that node is a later read of the tensor's size, so its partition is "
        "made to depend on itself; if there is no such read, the lookup raises KeyError."
    ),
    change=(
        "For the length of the split, read such a size directly after the op that decides it, in that op's partition. "
        "Every original node stays in the partition that the caller chose."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#155220",),
    patches=(
        Wrap(f"{MODULE}:split_module", by="with_early_size_reads", releases=Releases("2.9", "2.15")),
        Wrap(f"{MODULE}:_split_module", by="with_early_size_reads", releases=Releases("2.16")),
        Wrap(f"{MODULE}:split_module_simple", by="with_early_size_reads_by_table", releases=Releases("2.13")),
    ),
    landmarks=(f"{MODULE}:_detect_dependencies",),
)
