"""Does this defense work on this model, and what does it cost everywhere else?

pytest imports this module in every run, so the names below are loaded only when they are used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inkshield.core.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    api = None if name.startswith("_") else importlib.import_module("inkshield.core.api")
    if api is None or name not in api.__all__:
        raise AttributeError(f"module 'inkshield' has no attribute {name!r}")
    return getattr(api, name)
