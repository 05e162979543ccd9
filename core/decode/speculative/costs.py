"""What a pass of each size takes. That depends on the model, the CPU and its load, so it is learned while decoding."""

import math
from itertools import accumulate

import numpy as np

MOST_TOKENS = 32  # in a pass with guesses; beyond that, arithmetic sets the pace on any CPU and no guess is cheap

# Before any measurement, in passes of one token: nearly free while memory is the limit, then linear. It is hopeful,
# since only a size that is tried gets corrected.
_SIZES = np.arange(1, MOST_TOKENS + 1)
_HOPED = np.log(np.maximum(1 + 0.03 * (_SIZES - 1), 0.4 + 0.14 * _SIZES))

# Standard deviations, of the logarithm of a time.
SHAPE_ERROR = 0.35  # of that hope, from one size to 2.7 times the size; so neighbours learn from each other
JITTER = 0.08  # of one measurement
DRIFT = 0.02  # of the machine's speed from one pass to the next, which moves all sizes alike
OUTLIER = 2  # deviations at which a measurement is clipped, as another program may have held the pass up
OPTIMISM = 0.5  # deviations taken off each estimate, so that a doubtful size gets tried
FORGETTING = 1 / 4000  # of what was learned, with each pass

_PRIOR = SHAPE_ERROR**2 * np.minimum.outer(np.log(_SIZES), np.log(_SIZES))
_AGEING = DRIFT**2 + FORGETTING * _PRIOR  # what each pass adds to the covariance


def least_from_each(values: list[float]) -> list[float]:
    """For each place, the least value there or later."""
    return list(accumulate(reversed(values), min))[::-1]


class Costs:
    """A Kalman filter over the logarithms of the seconds."""

    def __init__(self) -> None:
        self.measured = False
        self._logs = _HOPED.copy()
        self._covariance = _PRIOR + JITTER**2

    def seconds(self) -> list[float]:
        """For a pass of 1 token, of 2, and so on up to `MOST_TOKENS`. A shorter one is never taken to be dearer."""
        hopeful = self._logs - OPTIMISM * np.sqrt(self._covariance.diagonal())
        return least_from_each(np.exp(hopeful).tolist())

    def doubts(self, tokens: int, other: int) -> bool:
        """Whether it knows less about how two sizes compare than a single measurement would tell."""
        one, other, covariance = tokens - 1, other - 1, self._covariance.item
        return bool(covariance(one, one) + covariance(other, other) - 2 * covariance(one, other) > JITTER**2)

    def note(self, tokens: int, seconds: float) -> None:
        if tokens > MOST_TOKENS or seconds <= 0:
            return
        size = tokens - 1
        error = math.log(seconds) - self._logs.item(size)
        if not self.measured:
            self._logs += error
            self.measured = True
            return
        shared = self._covariance[size]  # how each size varies with this one
        variance = shared.item(size) + JITTER**2
        bound = OUTLIER * variance**0.5
        clipped = min(max(error, -bound), bound)
        gains = shared / variance
        self._logs += gains * clipped
        if clipped == error:
            self._covariance -= shared[:, None] * gains
        else:  # either an outlier, or the speed has changed: the next measurements must count more, not less
            self._covariance += JITTER**2
        self._covariance += _AGEING
