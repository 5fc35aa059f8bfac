from torch.distributed.tensor.debug import CommDebugMode


def with_collectives(function, *args, **kwargs):
    """The function's result, and how often it issued each collective."""
    with CommDebugMode() as mode:
        result = function(*args, **kwargs)
    return result, {op.__name__: count for op, count in mode.get_comm_counts().items()}
