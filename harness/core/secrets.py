"""Keeps API keys out of whatever is written down: configs, commands and lm-eval's arguments."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from inkshield.core.errors import ConfigError

# Not "token" as an ending in general: think_end_token and add_bos_token are no secrets.
_NAME = (
    r"(?:[\w-]*[_-])?(?:key|apikey|secret|password|authorization|headers?)|(?:(?:auth|access|api|hf)_)?token"
)
_ASSIGNED = re.compile(rf"""(?<![\w-])((?:{_NAME})["']?\s*[=:]\s*["']?)[^\s,"']+""", re.IGNORECASE)
_IN_URL = re.compile(r"""(?<=://)[^/\s]+(?=@)|(?:(?<=\?)|(?<=#))[^\s,"']+""")
_HIDDEN = "[hidden]"
_SHORTEST_KEY = 8


def is_secret(name: str) -> bool:
    """Whether an option of this name is likely to hold a key."""
    return bool(re.fullmatch(_NAME, name, re.IGNORECASE))


def read_api_key(variable: str) -> str:
    """Empty if the environment has none."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no API key has. Set it again.")
    return key


def hide_secrets(text: str) -> str:
    """`text` without the values of key-like names, or the passwords and queries of URLs."""
    return _ASSIGNED.sub(rf"\1{_HIDDEN}", _IN_URL.sub(_HIDDEN, text) if "://" in text else text)


def without_keys(text: str, keys: Iterable[str]) -> str:
    """A server may echo a key. Placeholders such as "x", for servers that need none, are no secret."""
    for key in keys:
        text = text.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else text
    return text


def without_fingerprints(value: Any) -> Any:
    """JSON with no key's fingerprint in its identities, however deep. Guesses can be tested against one."""
    if isinstance(value, list):
        return [without_fingerprints(each) for each in value]
    if isinstance(value, dict):
        hidden = {"key": None} if "kind" in value and isinstance(value.get("key"), str) else {}
        return {name: without_fingerprints(each) for name, each in value.items()} | hidden
    return value


def refuse_secrets(options: Mapping[str, object], remedy: str) -> None:
    """Raise, quoting no value, if an option looks like a key or is a URL that can carry one."""
    for name, value in options.items():
        if is_secret(name):
            raise ConfigError(f"{name} would be written into the results. {remedy}")
        if isinstance(value, Mapping):
            refuse_secrets(value, remedy)
        elif isinstance(value, str) and "://" in value and _IN_URL.search(value):
            raise ConfigError(
                f"{name} is written into the results, so it may hold no password or query. {remedy}"
            )
