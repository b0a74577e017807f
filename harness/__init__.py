"""Does this defense work on this model, and what does it cost everywhere else?

pytest imports this module in every run, so the names below are loaded only when they are used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inkshield.backends import Backend as Backend
    from inkshield.core import *  # noqa: F403
    from inkshield.engine import backend as backend
    from inkshield.watermarks import edit as edit

_OUTSIDE_CORE = {"Backend": "backends", "backend": "engine", "edit": "watermarks"}


def __getattr__(name: str) -> Any:
    if not name.startswith("_"):
        home = importlib.import_module(f"inkshield.{_OUTSIDE_CORE.get(name, 'core')}")
        if name in home.__all__:
            return getattr(home, name)
    raise AttributeError(f"module 'inkshield' has no attribute {name!r}")
