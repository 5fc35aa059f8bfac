"""The stages of the pipeline, in the order in which an op meets them. Records use them, so torch is not imported.

The steps of one stage must not depend on each other's order. Where order matters, there are two stages.
"""

import enum


class Stage(enum.Enum):
    # While the call has no cached plan.
    REROUTE = "step(op, args, kwargs) computes the result from other DTensor ops, or returns NotImplemented"
    NORMALIZE = "step(schema) returns an equivalent schema, which the op's strategy reads correctly"
    REPLAN = "step(plan, schema) returns the sharding, by calling `plan` for this schema or for others"
    AMEND = "step(schema, sharding) returns the sharding with its specs or local arguments put right"
    REVIEW = "step(plan, mesh_dim) says whether the plan is unsound, so that the inputs must be replicated there"
    MARK = "step(schema, sharding) notes something on the finished plan"
    FALL_BACK = "step(op, args, kwargs) computes the result of a call that has no plan, or returns NotImplemented"

    # On every call. `step(schema, sharding)` is asked once, with the finished plan, and returns None or an action.
    PREPARE = "action(op_info, planned) returns the schema to redistribute to"
    LAY_OUT = "action(op_info, planned, given_args) gives the redistributed local tensors the strides that they need"
    REMEMBER = "action(op_info, planned, given_args) takes note of them"
    WRITE_BACK = "action(op_info, planned, given_args) runs after the local op"

    __hash__ = object.__hash__  # An enum's is written in Python, and warm ops look their actions up by stage.


ACTION_STAGES = Stage.PREPARE, Stage.LAY_OUT, Stage.REMEMBER, Stage.WRITE_BACK
