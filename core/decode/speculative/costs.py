"""What a pass of each size takes. That depends on the model, the device and its load, so it is learned in use."""

import math
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

MAX_PASS_TOKENS = 32  # in a pass with drafts; a larger tree has only tokens that are too unlikely to matter

_SIZES = np.arange(1, MAX_PASS_TOKENS + 1)
_CPU_PREFILL_CHUNK = 192  # of the device that `_first_estimate` was measured on

# Standard deviations, of the logarithm of a time.
SHAPE_ERROR = 0.35  # of the first estimate, from one size to 2.7 times the size; so neighbours learn from each other
JITTER = 0.08  # of one measurement
DRIFT = 0.02  # of the machine's speed from one pass to the next, which moves all sizes alike
OUTLIER = 2  # deviations at which a slow measurement is clipped, as another program may have held the pass up
OPTIMISM = 0.5  # deviations taken off each estimate, since only a size that is tried gets corrected
MAX_PROBE_GAP = 32  # passes; the gap between two probes doubles until it is this long
FORGETTING = 1 / 4000  # of what was learned, with each pass

_PRIOR = SHAPE_ERROR**2 * np.minimum.outer(np.log(_SIZES), np.log(_SIZES))
_AGEING = DRIFT**2 + FORGETTING * _PRIOR  # what each pass adds to the covariance


def suffix_minima(values: list[float]) -> list[float]:
    """Return, for each index, the least value there or later."""
    return list(accumulate(reversed(values), min))[::-1]


def _first_estimate(prefill_chunk: int) -> NDArray[np.float64]:
    """Return each size's cost in passes of one token: nearly flat while memory is the limit, and then linear.

    A device with more arithmetic has a longer prefill chunk, and stays flat for that much longer.
    """
    extra = (_SIZES - 1) * _CPU_PREFILL_CHUNK / prefill_chunk
    return np.maximum(1 + 0.03 * extra, 0.54 + 0.14 * extra)


class PassCosts:
    """A Kalman filter over the logarithms of the seconds."""

    def __init__(self, prefill_chunk: int) -> None:
        self.measured = False
        self._passes = self._next_probe = 0
        self._logs = np.log(_first_estimate(prefill_chunk))
        self._covariance = _PRIOR + JITTER**2

    def seconds(self) -> list[float]:
        """Return the time of a pass of 1 token, of 2, and so on. A shorter pass never takes longer.

        Until a pass has been `measured`, only their ratios mean anything.
        """
        hopeful = self._logs - OPTIMISM * np.sqrt(self._covariance.diagonal())
        return suffix_minima(np.exp(hopeful).tolist())

    def should_probe(self, plain: int, drafted: int) -> bool:
        """Return whether to time a pass of `plain` tokens in place of one of `drafted` tokens.

        Without such probes, drafts could lose and never be found out, as where each token reads other experts. One is
        due if less is known about how the two sizes compare than it would tell, but ever more seldom.
        """
        one, other, covariance = plain - 1, drafted - 1, self._covariance.item
        doubt = covariance(one, one) + covariance(other, other) - 2 * covariance(one, other)
        if self._passes < self._next_probe or doubt <= JITTER**2:
            return False
        self._next_probe = self._passes + min(self._passes + 2, MAX_PROBE_GAP)
        return True

    def note(self, tokens: int, seconds: float) -> None:
        if tokens > MAX_PASS_TOKENS or seconds <= 0:
            return
        self._passes += 1
        size = tokens - 1
        error = math.log(seconds) - self._logs.item(size)
        if not self.measured:
            self._logs += error
            self.measured = True
            return
        shared = self._covariance[size]  # how each size varies with this one
        variance = shared.item(size) + JITTER**2
        clipped = min(error, OUTLIER * variance**0.5)
        gains = shared / variance
        self._logs += gains * clipped
        if abs(error) > OUTLIER * variance**0.5:  # a surprise is worth checking at once
            self._next_probe = self._passes
        if clipped == error:
            self._covariance -= shared[:, None] * gains
        else:  # either an outlier, or the speed has changed: the next measurements must count more, not less
            self._covariance += JITTER**2
        self._covariance += _AGEING
