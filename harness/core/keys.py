"""Watermark keys: where they come from, and the only form in which they may be shown."""

import functools
import hashlib
import os

from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import digest

KEY_VARIABLE = "INKSHIELD_KEY"


def key_number(key: int | str) -> int:
    """The 64-bit key: an integer or a string of digits is itself, and any other string is hashed."""
    if key == "":
        raise ConfigError("A watermark key must not be empty.")
    if isinstance(key, str) and not (key.isascii() and key.isdigit()):
        return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8])
    if not 0 <= int(key) < 2**64:
        raise ConfigError(
            "A numeric watermark key must be from 0 to 2**64 - 1. Add a letter to have it hashed."
        )
    return int(key)


@functools.lru_cache(maxsize=4096)
def key_fingerprint(key: int | str) -> str:
    """Tells keys apart in reports and the cache. The hash is slow, to make guessing from it costly."""
    return hashlib.pbkdf2_hmac("sha256", str(key).encode(), b"inkshield key", 20_000).hex()[:16]


def run_keys(seed: int, count: int) -> list[int | str]:
    """The user's secret key if one is set, or else `count` test keys that follow from the seed."""
    if (secret := os.environ.get(KEY_VARIABLE)) is not None:
        if not secret.strip():
            raise ConfigError(
                f"{KEY_VARIABLE} is set but empty, as it is when a CI secret is missing. "
                "Give it the key, or unset it to use test keys."
            )
        key_number(secret)
        return [secret]
    return [int(digest("key", seed, index)[:16], 16) for index in range(count)]
