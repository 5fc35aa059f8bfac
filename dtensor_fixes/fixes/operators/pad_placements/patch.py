from dtensor_fixes.sharding.strategies import Arguments, Option


def replicated_only(arguments: Arguments) -> list[Option]:
    """What torch's strategy means to say. Replication is offered for every op, on every mesh dimension."""
    return []
