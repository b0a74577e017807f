"""Counter-based randomness: vLLM's `philox4x32-10-v1`, bit for bit.

u(key, context, token) is a pure function, so it is the same on every device and in every batch. Watermarks
call it with their secret key, and plain sampling with the request's own stream.

The arithmetic is written with operators alone. numba compiles it for scalars, and a GPU runs the same
lines on int64 tensors, whose products wrap around with the right low 64 bits.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

WORD = 0xFFFFFFFF
UNIFORM_STEPS = 2.0**24 + 1
_CONTEXT_DOMAIN = 0x574D4358
_TOKEN_DOMAIN = 0x574D544B

_BITS_OF_ONE, _NATS_PER_BIT, _SLACK = 0x3F800000, np.float32(np.log(2) / 2**23), np.float32(0.01)

Words = tuple[Any, Any, Any, Any]


@register_jitable(inline="always")
def philox(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any) -> Words:
    """Philox4x32-10 (Salmon et al., 2011) of a four-word counter under a two-word key."""
    for _ in range(10):
        first, second = (c0 & WORD) * 0xD2511F53, (c2 & WORD) * 0xCD9E8D57
        c0, c1, c2, c3 = (second >> 32) ^ c1 ^ k0, second, (first >> 32) ^ c3 ^ k1, first
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return c0 & WORD, c1 & WORD, c2 & WORD, c3 & WORD


@register_jitable(inline="always")
def to_uniform(word: Any) -> Any:
    """A 32-bit word as a number strictly between 0 and 1."""
    return ((word >> 8) + 1) / UNIFORM_STEPS


def seeds(keys: ArrayLike, contexts: ArrayLike) -> NDArray[np.int64]:
    """Absorb each row of `contexts` under its 64-bit key (or one key for all), giving five words a row."""
    rows = np.ascontiguousarray(contexts, dtype=np.int64)
    each = np.broadcast_to(np.asarray(keys, dtype=np.uint64), len(rows))
    return _absorb(each.astype(np.int64), rows)


@numba.njit(cache=True, nogil=True)
def _absorb(keys: NDArray[np.int64], contexts: NDArray[np.int64]) -> NDArray[np.int64]:
    count, window = contexts.shape
    out = np.empty((count, 5), np.int64)
    block = np.empty(4, np.int64)
    for row in range(count):
        low, high = keys[row] & WORD, (keys[row] >> 32) & WORD
        s0, s1, s2, s3 = _CONTEXT_DOMAIN, window, 0, 0
        for offset in range(0, window, 4):
            for slot in range(4):
                block[slot] = contexts[row, offset + slot] if offset + slot < window else WORD - slot
            s0, s1, s2, s3 = philox(
                s0 ^ block[0], s1 ^ block[1], s2 ^ block[2], s3 ^ block[3], low ^ offset, high
            )
        out[row, 0], out[row, 1], out[row, 2] = s0, s1, s2
        out[row, 3], out[row, 4] = low ^ s3, high ^ _TOKEN_DOMAIN
    return out


@numba.njit(cache=True, nogil=True)
def uniforms_at(seeds: NDArray[np.int64], tokens: NDArray[np.int64]) -> NDArray[np.float32]:
    """u of one token for each seed, which is all that detection needs."""
    out = np.empty(len(tokens), np.float32)
    for row in range(len(tokens)):
        s = seeds[row]
        out[row] = to_uniform(philox(tokens[row] >> 2, s[0], s[1], s[2], s[3], s[4])[tokens[row] & 3])
    return out


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _fill_row(seed: NDArray[np.int64], words: NDArray[np.uint32], out: NDArray[np.float32]) -> None:
    # Two simple loops, which the compiler turns into vector instructions where it would not for one.
    s0, s1, s2, k0, k1 = seed[0], seed[1], seed[2], seed[3], seed[4]
    for block in range(len(words) // 4):
        w0, w1, w2, w3 = philox(block, s0, s1, s2, k0, k1)
        words[4 * block], words[4 * block + 1], words[4 * block + 2], words[4 * block + 3] = w0, w1, w2, w3
    for token in range(len(out)):
        out[token] = to_uniform(words[token])


@numba.njit(cache=True, nogil=True)
def uniform_rows(seeds: NDArray[np.int64], width: int) -> NDArray[np.float32]:
    """u of the whole vocabulary for each seed."""
    out, words = np.empty((len(seeds), width), np.float32), np.empty(width + 3, np.uint32)
    for row in range(len(seeds)):
        _fill_row(seeds[row], words, out[row])
    return out


@numba.njit(cache=True, nogil=True, error_model="numpy")
def gumbel_argmax(seeds: NDArray[np.int64], logits: NDArray[np.float32]) -> NDArray[np.int64]:
    """For each row, the argmax of logit - ln(-ln u), with logarithms only for the few tokens that may win."""
    rows, width = logits.shape
    tokens, words = np.zeros(rows, np.int64), np.empty(width + 3, np.uint32)
    uniform, ceiling = np.empty(width, np.float32), np.empty(width, np.float32)
    bits = ceiling.view(np.int32)
    for row in range(rows):
        line = logits[row]
        _fill_row(seeds[row], words, uniform)
        # The noise is at most -ln(1 - u), and a float's bits, read as an integer, bound its logarithm.
        for token in range(width):
            ceiling[token] = np.float32(1) - uniform[token]
        for token in range(width):
            ceiling[token] = line[token] + (np.float32(_BITS_OF_ONE - bits[token]) * _NATS_PER_BIT + _SLACK)
        best = -np.inf
        for token in range(width):
            if ceiling[token] > best:
                score = line[token] - np.log(-np.log(np.float64(uniform[token])))
                if score > best:
                    best, tokens[row] = score, token
    return tokens
