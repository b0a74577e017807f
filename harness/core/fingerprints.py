"""Stable hashes of settings, code and files, from which cache keys are made."""

import dataclasses
import functools
import hashlib
import inspect
import json
import re
from pathlib import Path
from typing import Any


def digest(*parts: object) -> str:
    """Hash JSON-like values, dataclasses and paths, the same way in every process."""
    text = json.dumps(parts, sort_keys=True, default=as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def as_json(value: object) -> object:
    """A value that `json` cannot write, as one that it can."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare
        }
    if isinstance(value, set | frozenset):
        return sorted(value, key=digest)
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def file_digest(path: Path) -> str:
    """Hash a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def source_digest(code: Any) -> str:
    """Hash the whole file that defines a class, function or module, so that its helpers count too.

    For a package, every module directly inside it is hashed. It is for results that are cheap to make again.
    """
    return _module_digest(Path(inspect.getfile(code)))


@functools.cache
def _module_digest(path: Path) -> str:
    files = sorted(path.parent.glob("*.py")) if path.name == "__init__.py" else [path]
    return digest([file_digest(file) for file in files])
