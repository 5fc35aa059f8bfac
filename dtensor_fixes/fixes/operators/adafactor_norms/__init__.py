from dtensor_fixes.patching.record import Fix, Releases, Wrap

FIX = Fix(
    id="adafactor-norms",
    symptom="Adafactor scales its step by the norm of one rank's shard",
    silent=True,
    cause="It calls item() on the norms of a parameter and of its update. On a Partial, that reads this rank's term.",
    change="Within an Adafactor step, which all ranks take together, a Partial is reduced before item() reads it.",
    workaround=(
        "pending-scalars mends the cause. This is for jobs that disable that fix: a function mode, for this optimizer."
    ),
    affected=Releases("2.9"),
    patches=(
        Wrap("torch.optim._adafactor:_single_tensor_adafactor", by="reading_whole_norms"),
        Wrap("torch.optim._adafactor:_multi_tensor_adafactor", by="reading_whole_norms"),
    ),
)
