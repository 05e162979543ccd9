"""When Python's garbage collector runs. What a start makes all stays, so looking through it would free nothing."""

import atexit
import gc

STARTING_OBJECTS = 200_000  # more than the imports of any command make
THRESHOLDS = (50_000, 3, 1)  # with Python's own, it would go through those objects again and again


def postpone() -> None:
    """Have the first collection wait until the start is over, and skip the last."""
    gc.set_threshold(STARTING_OBJECTS, *THRESHOLDS[1:])
    gc.callbacks.append(resume)
    atexit.register(gc.freeze)  # the system takes the memory back anyway


def resume(*_: object) -> None:
    """Collect as usual from now on. The first collection calls this, if nothing has before."""
    gc.set_threshold(*THRESHOLDS)
    gc.callbacks[:] = [callback for callback in gc.callbacks if callback is not resume]
