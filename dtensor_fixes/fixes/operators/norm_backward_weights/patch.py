from dtensor_fixes.sharding.plans import Plan, named_arguments


def keeps_parameter_cut(plan: Plan, mesh_dim: int) -> bool:
    """Of the bias only the shape is read, so a Partial will do."""
    given = named_arguments(plan.schema.op, plan.schema.args_schema, {})
    weight, bias = (spec and spec.placements[mesh_dim] for spec in (given["weight"], given.get("bias")))
    return bool(weight and not weight.is_replicate()) or bool(bias and not (bias.is_replicate() or bias.is_partial()))
