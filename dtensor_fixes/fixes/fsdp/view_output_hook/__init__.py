from dtensor_fixes.fixes.fsdp.targets import STATE
from dtensor_fixes.patching.anchors import branch_on, loop_over, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_REGISTER = f"{STATE}._register_pre_backward_hook"

FIX = Fix(
    id="view-output-hook",
    symptom="After an in-place op on a unit's output that is a view, backward fails or leaves no gradients",
    silent=True,
    errors=("out of bounds for storage of size 0", "its data is not allocated yet"),
    cause=(
        "The hook that gathers the parameters and queues the reduction is on the view's autograd node. An in-place op "
        "takes that node out of the graph, and leads the gradient straight to the view's base."
    ),
    change=(
        "The view's base gets the hook too, if the unit has computed it, which autograd's sequence numbers tell. "
        "Nothing is copied, and the warning about views is gone."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#181832", "pytorch/pytorch#196459"),
    patches=(
        Edit(f"{STATE}._pre_forward", "note_first_node", before=loop_over("_states_to_forward_prefetch")),
        Edit(_REGISTER, "hook_the_base", before=statement_calling("register_hook")),
        Edit(_REGISTER, releases=Releases("2.13"), replace=branch_on("_base")),
    ),
)
