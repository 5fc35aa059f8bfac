import gc
import sys


def calls_in(function):
    """A measure of work that does not depend on the machine."""
    calls = []
    gc.collect()  # or a collection in between would add the callbacks of whatever it frees
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    function()
    sys.setprofile(None)
    return len(calls)
