from dtensor_fixes.patching.anchors import END, START, assignment_to, branch_on, loop_over
from dtensor_fixes.patching.record import Edit, Fix, Releases

_STATE_DICT = "torch.distributed.checkpoint.state_dict"
_WRAPPER = "torch.distributed.algorithms._checkpoint.checkpoint_wrapper:ActivationWrapper"
_LOAD_MODEL = f"{_STATE_DICT}:_load_model_state_dict"

FIX = Fix(
    id="compiled-keys",
    symptom="The keys of a compiled module inside a checkpoint wrapper keep `_orig_mod`, so no other model loads them",
    silent=True,
    cause=(
        "_get_fqns takes the checkpoint wrapper out of the name, but not out of its walk through the modules. It "
        "then reads `_orig_mod` as an ordinary child of the wrapper."
    ),
    change=(
        "The walk steps through the wrapper. State dicts and distributed checkpoints that have the old keys still "
        "load: a key that is missing is looked for with and without `_orig_mod`."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/torchtitan#2622",),
    patches=(
        Edit(f"{_STATE_DICT}:_get_fqns", "step_through_wrapper", before=branch_on("DDP")),
        Edit(f"{_WRAPPER}._pre_load_state_dict_hook", "restore_compiled_prefix", after=END),
        Edit(_LOAD_MODEL, "rename_old_model_keys", before=loop_over("_iterate_valid_model_state")),
        Edit(_LOAD_MODEL, "drop_plain_key", before=assignment_to("local_state_dict[fqn_with_prefix]")),
        Edit(f"{_STATE_DICT}:_load_optim_state_dict", "rename_old_optimizer_keys", before=loop_over("optimizers")),
        Edit(
            "torch.distributed.checkpoint.default_planner:create_default_local_load_plan",
            "plan_by_saved_keys",
            before=START,
        ),
    ),
)
