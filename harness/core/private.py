"""Reaching into another library, where its public interface has no way to do a job."""

import pkgutil
import re
from importlib.metadata import requires, version
from typing import Any

from inkshield.core.errors import InkshieldError


def private(name: str, package: str) -> Any:
    """The object "MODULE:ATTRIBUTE" of `package`, which any of its releases may move."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise moved(name, package) from None


def moved(what: str, package: str) -> InkshieldError:
    return InkshieldError(
        f"inkshield relies on {what}, which is not where it should be in {package} {version(package)}. "
        f"Install a version that has it: {installing(package)}"
    )


def installing(package: str) -> str:
    """The command for the versions that inkshield requires, which are those known to work."""
    bounded = next(each for each in requires("inkshield") or () if re.match(rf"{package}\b", each))
    return f"pip install '{bounded.partition(';')[0]}'"
