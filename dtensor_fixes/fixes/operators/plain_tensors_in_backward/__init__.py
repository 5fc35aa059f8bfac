from dtensor_fixes.patching.anchors import START, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, Wrap, aten
from dtensor_fixes.sharding.kinds import DISPATCHER, HANDLER_TABLES, Stage, Step

_ALWAYS = aten("""
    prod cumprod trace slice_scatter select_scatter diagonal_scatter cummax cummin mvlgamma put index_put ormqr
    linalg_householder_product
""")
# Their common formula learnt of tensor subclasses in 2.12.
_SELECTIONS = aten("topk sort kthvalue median nanmedian mode max.dim min.dim")

FIX = Fix(
    id="plain-tensors-in-backward",
    symptom="The backward pass of prod, trace, slice_scatter and others refuses a plain tensor that torch made itself",
    errors=("got mixed torch.Tensor and DTensor",),
    cause="Their derivative formulas build zeros or ranges from sizes, which gives plain tensors of the global shape.",
    change=(
        "Plain tensors count as replicated while one of these formulas runs for a DTensor, and nowhere else. Its node "
        "gets hooks in the forward pass, so no other backward pass is touched."
    ),
    workaround="The derivative formulas are in C++, and still make plain tensors. Hooks let DTensor accept those.",
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REROUTE, "note_use", _ALWAYS),
        Step(Stage.REROUTE, "note_use", _SELECTIONS, releases=Releases("2.9", "2.11")),
        Step(Stage.MARK, "mark_result", _ALWAYS),
        Step(Stage.MARK, "mark_result", _SELECTIONS, releases=Releases("2.9", "2.11")),
        Wrap(
            "torch.distributed.tensor._nonlinear_redux:minmax_dim_handler",
            by="noting_use",
            releases=Releases("2.11", "2.11"),
            tables=HANDLER_TABLES,
        ),
        Edit(f"{DISPATCHER}.wrap", "keep_marked_result", before=return_of(using="DTensor")),
        Edit("torch.autograd.graph:_engine_run_backward", "hook_last_results", before=START),
    ),
)
