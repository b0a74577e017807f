"""The exact chance that the order statistics of n uniforms cross a rising boundary.

Write N(x) for the number of points at or below x, and say that the sample *touches* i when N(b_i) = i.
If U_(i) <= b_i for any i, then the sample touches the last such i. So the chance of a crossing is

    sum over i of P(touch i) * last_i,    last_i = 1 - sum over j > i of P(touch j | touch i) * last_j,

where last_i is the chance that a touch at i is the last one, and every P is a binomial term.

The first factor is kept as a logarithm and the second needs only absolute accuracy, so a tail of 1e-300
is as accurate as one of 0.5. The subtraction is stable: the inverse of this triangular system is the
identity less the matrix of next-touch probabilities, so it at most doubles an error.
"""

import math

import numpy as np
from numba import njit

from inkshield.watermarks.result import Floats

# Leaving a touch out changes the answer by less than its own chance.
_NEGLIGIBLE = math.log(1e-13)
# Rows are padded with zero weights to a multiple of this, so that none ends in a slow scalar loop.
_LANES = 16

_LN2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_ATANH_SERIES = tuple(2 / k for k in range(15, 0, -2))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(10, -1, -1))


@njit(cache=True, nogil=True, error_model="numpy")
def crossing_probability(bounds: Floats, floor: float) -> float:
    """P(floor <= U_(i) <= bounds[i - 1] for some i), among `len(bounds)` independent uniforms.

    The bounds must not fall, and must be below 1. The time is quadratic in the number of touches that
    matter: all n of them for an ordinary tail, often a handful for a tiny one.
    """
    n = len(bounds)
    log_factorial = np.empty(n + _LANES + 1)
    for k in range(len(log_factorial)):
        log_factorial[k] = math.lgamma(k + 1.0)

    # Entry i is about the touch with i + 1 points below the bound and n - i - 1 above it.
    edge, log_above, last = np.zeros(n + _LANES), np.zeros(n + _LANES), np.zeros(n + _LANES)
    log_touch, over_floor = np.zeros(n), np.zeros(n)
    peak = -math.inf
    for i in range(n):
        edge[i] = bounds[i]
        if edge[i] > floor:
            log_above[i] = (n - i - 1) * math.log1p(-edge[i]) - log_factorial[n - i - 1]
            log_below = (i + 1) * math.log(edge[i]) - log_factorial[i + 1]
            log_touch[i] = log_factorial[n] + log_below + log_above[i]
            over_floor[i] = -math.expm1((i + 1) * math.log(floor / edge[i])) if floor else 1.0
            if log_touch[i] > peak:
                peak = max(peak, log_touch[i] + math.log(over_floor[i]))

    total, end = 0.0, 0
    for i in range(n - 1, -1, -1):
        if edge[i] > floor and log_touch[i] > peak + _NEGLIGIBLE:
            end = max(end, i + 1)
            later = (end - i - 2 + _LANES) // _LANES * _LANES
            last[i] = 1 - _touches_again(edge[i:], log_above[i:], last[i:], log_factorial, later)
            total += math.exp(log_touch[i] - peak) * over_floor[i] * last[i]
    return math.exp(peak + math.log(total)) if total > 0 else 0.0


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "nnan"})
def _touches_again(edge: Floats, log_above: Floats, last: Floats, log_factorial: Floats, later: int) -> float:
    """The chance that a touch at entry 0 is followed by a last one among the next `later` entries."""
    chance = 0.0
    for step in range(later):
        j = step + 1
        log_between = j * _log(abs(edge[j] - edge[0])) - log_factorial[j]
        chance += _exp(log_between + log_above[j] - log_above[0]) * last[j]
    return chance


# The compiler cannot vectorise calls to the C library's log and exp. It can vectorise these two.
@njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)
def _log(x: float) -> float:
    """ln x to within 2e-14, and about -709 at 0."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (z * z) + coefficient
    return float(np.int32(exponent) * _LN2 + z * series)


@njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)
def _exp(x: float) -> float:
    """e^x to a relative 4e-13, with x held to [-200, 0]: a probability that is never subnormal."""
    x = min(max(x, -200.0), 0.0)
    shifted = x * (1 / _LN2) + _ROUNDER
    rest = x - (shifted - _ROUNDER) * _LN2
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    power_of_two = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return float(series * power_of_two)
