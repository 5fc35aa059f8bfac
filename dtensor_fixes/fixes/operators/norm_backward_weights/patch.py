from dtensor_fixes.sharding.plans import Plan, specs_in


def keeps_parameter_cut(plan: Plan, mesh_dim: int) -> bool:
    """The weight and the bias are the op's last tensors."""
    names = [argument.name for argument in plan.schema.op._schema.arguments]
    count = len(specs_in(plan.schema.args_schema[names.index("weight") :]))
    return any(not spec.placements[mesh_dim].is_replicate() for spec in plan.used[len(plan.used) - count :])
