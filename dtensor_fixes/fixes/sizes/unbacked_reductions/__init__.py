from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR, call_rules
from dtensor_fixes.patching.record import DECOMPOSITIONS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-reductions",
    symptom="logsumexp and the operations of torch.masked do not compile over a data-dependent number of rows",
    errors=(GUARD_ERROR,),
    cause=(
        "The decomposition of logsumexp branches on whether its input is empty. So do those of the softmaxes in torch "
        "2.9, and until 2.12 they refuse a length of 0. torch.masked compares the shapes of the mask and the input."
    ),
    change=(
        "Take the maximum over one more value, -inf, so that one path serves any length. Assert at run time that the "
        "mask fits."
    ),
    workaround=(
        "The functions of torch.masked, which eager code shares, keep their guards. A rule in Dynamo stands in for "
        "them."
    ),
    affected=Releases("2.9"),
    patches=(
        call_rules("meta_overrides.reductions:masked_calls"),
        Entry(DECOMPOSITIONS, "meta_overrides.reductions:logsumexp", aten("logsumexp.default")),
        Entry(
            DECOMPOSITIONS,
            "meta_overrides.reductions:softmax",
            aten("_softmax.default"),
            releases=Releases("2.9", "2.12"),
        ),
        Entry(
            DECOMPOSITIONS,
            "meta_overrides.reductions:log_softmax",
            aten("_log_softmax.default"),
            releases=Releases("2.9", "2.12"),
        ),
    ),
    landmarks=("torch._decomp.decompositions:_softmax",),
)
