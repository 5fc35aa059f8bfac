from dtensor_fixes.patching.anchors import START, assignment_to, branch_on, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases, Wrap
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, PYTHON_DISPATCH, Stage, Step

_RETURNING = {
    f"{DISPATCHER}.dispatch": PYTHON_DISPATCH,
    f"{DISPATCHER}._dispatch_fast_path_python_tail": NATIVE_DISPATCH,
}
_DTENSOR = "torch.distributed.tensor._api:DTensor"

FIX = Fix(
    id="gathered-view-writes",
    symptom="A view along a sharded dimension, such as w[3], loses its writes and misses those to its base",
    silent=True,
    cause="Such a view has to gather its base first, so it is a view of a copy.",
    change=(
        "The copy remembers where it came from. After a write to it, each rank puts its own part back, which takes no "
        "collective if the copy is replicated. A view that a write to its base has left behind raises when it is used."
    ),
    workaround="The view is still one of a copy, and cannot follow every change of its base.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch._functorch._aot_autograd.runtime_wrappers:_AnalyzeCustomOpInputOutputMode.__torch_dispatch__",
            "accept_watched_tensor",
            Releases("2.11", "2.14"),
            before=branch_on("HANDLED_TYPES"),
            may_follow=True,
        ),
        Step(Stage.LAY_OUT, "laying_out_copy"),
        Step(Stage.REMEMBER, "remembering_copy"),
        Edit(f"{DISPATCHER}.wrap", "track_view", before=START),
        *(
            Edit(target, "follow_in_place_write", releases, before=branch_on("is_inplace_op"))
            for target, releases in _RETURNING.items()
        ),
        *(
            Edit(target, "follow_write_to_out", releases, replace=assignment_to("out_dt._spec"))
            for target, releases in _RETURNING.items()
        ),
        Edit(
            "torch.autograd.graph:increment_version",
            "note_unseen_writes",
            before=statement_calling("_increment_version"),
        ),
        Edit(f"{_DTENSOR}.redistribute", "refuse_stale_view", before=START),
        Wrap(f"{_DTENSOR}.to_local", "watching_local_tensors"),
    ),
    requires=("strided-gather-order",),
)
