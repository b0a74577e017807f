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

from inkshield.watermarks.tests.base import Floats

# Leaving a touch out changes the answer by less than its own chance.
_NEGLIGIBLE = math.log(1e-13)
# Rows are padded with zero weights to a multiple of this, so that none ends in a slow scalar loop.
_LANES = 16
# Longer rows are thinned to O(log n) terms, in bands whose stride grows fourfold from one to the next.
_LONGEST_FULL_ROW = 1024
_GROWTH = 4
_FADE = 18  # a band fades in over this many of its strides, slowly enough for an error near 1e-11

_LN2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_ATANH_SERIES = tuple(2 / k for k in range(15, 0, -2))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(10, -1, -1))


@njit(cache=True, nogil=True, error_model="numpy")
def crossing_probability(bounds: Floats, floor: float) -> float:
    """P(floor <= U_(i) <= bounds[i - 1] for some i), among `len(bounds)` independent uniforms.

    The bounds must lie below 1 and never fall. Between the first that is above `floor` and the last few,
    they must follow a smooth curve. The time grows as n log n.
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

    fades = _fades(n) if n > _LONGEST_FULL_ROW else np.empty((0, 0))
    total, end = 0.0, 0
    for i in range(n - 1, -1, -1):
        if edge[i] > floor and log_touch[i] > peak + _NEGLIGIBLE:
            end = max(end, i + 1)
            later = end - i - 1
            row = edge[i:], log_above[i:], last[i:], log_factorial, later
            last[i] = 1 - (_full_row(*row) if later <= _LONGEST_FULL_ROW else _thinned_row(*row, fades))
            total += math.exp(log_touch[i] - peak) * over_floor[i] * last[i]
    return math.exp(peak + math.log(total)) if total > 0 else 0.0


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "nnan"})
def _full_row(edge: Floats, log_above: Floats, last: Floats, log_factorial: Floats, later: int) -> float:
    """The chance that a touch at entry 0 is followed by a last one among the next `later` entries."""
    # Two short loops keep the processor busier than one long chain of dependent steps.
    logs = np.empty((later + _LANES - 1) // _LANES * _LANES)
    for k in range(len(logs)):
        logs[k] = _log_next_touch(edge, log_above, log_factorial, k + 1)
    chance = 0.0
    for k in range(len(logs)):
        chance += last[k + 1] * _exp(logs[k])
    return chance


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "nnan"})
def _thinned_row(
    edge: Floats, log_above: Floats, last: Floats, log_factorial: Floats, later: int, fades: Floats
) -> float:
    """`_full_row` from a few hundred of its terms, which are smooth away from both ends of the row.

    Soft windows split the row into bands, each further from the ends than the one before. A smooth
    bump's sum is a stride times the sum of every stride-th term, with an exponentially small error.
    Strides count from the far end, so that all rows sample the same entries: otherwise round-off grows.
    """
    chance, band, stride, innermost = 0.0, 0, 1, False
    while not innermost:
        reach = _FADE * _GROWTH * stride
        innermost = later <= 2 * reach
        j = later + 1 - stride
        while j > 0:
            back = later + 1 - j
            if min(j, back) > reach and not innermost:
                j -= (j - reach + stride - 1) // stride * stride
                continue
            window = 1 - fades[band, j] - fades[band, back]
            if not innermost:
                window -= 1 - fades[band + 1, j] - fades[band + 1, back]
            chance += stride * window * last[j] * _exp(_log_next_touch(edge, log_above, log_factorial, j))
            j -= stride
        band, stride = band + 1, stride * _GROWTH
    return chance


@njit(cache=True)
def _fades(n: int) -> Floats:
    """How much of a term is kept from each band, by its distance from an end: from 1 down to 0."""
    fades = np.zeros((int(math.log(n) / math.log(_GROWTH)) - 1, n + 1))
    for band in range(1, len(fades)):
        stride = _GROWTH**band
        for distance in range(min(_FADE * stride, n + 1)):
            fades[band, distance] = math.erfc((distance / stride - 10) / 1.6) / 2
    return fades


@njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)
def _log_next_touch(edge: Floats, log_above: Floats, log_factorial: Floats, j: int) -> float:
    """ln P(touch at entry j | touch at entry 0): exactly j points fall between their bounds."""
    return float(j * _log(abs(edge[j] - edge[0])) - log_factorial[j] + log_above[j] - log_above[0])


# The compiler cannot vectorise calls to the C library's log and exp. It can vectorise these two.
@njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)
def _log(x: float) -> float:
    """ln x to within 2e-14, and about -709 at 0."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    return float(exponent * _LN2 + z * _polynomial(_ATANH_SERIES, z * z))


@njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)
def _exp(x: float) -> float:
    """e^x to a relative 4e-13, with x held to [-200, 0]: a probability that is never subnormal."""
    x = min(max(x, -200.0), 0.0)
    shifted = x * (1 / _LN2) + _ROUNDER
    rest = x - (shifted - _ROUNDER) * _LN2
    power_of_two = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return float(_polynomial(_EXP_SERIES, rest) * power_of_two)


@njit(cache=True, fastmath={"contract"}, forceinline=True)
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
