import sys


def calls_in(function):
    """A measure of work that does not depend on the machine."""
    calls = []
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    function()
    sys.setprofile(None)
    return len(calls)
