"""Stable hashes of settings, code and files, from which cache keys are made."""

import dataclasses
import functools
import hashlib
import inspect
import json
from pathlib import Path
from typing import Any


def digest(*parts: object) -> str:
    """Hash JSON-like values, dataclasses and paths, the same way in every process."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"Cannot fingerprint a {type(value).__name__}; use numbers, strings, lists or tables.")


def file_digest(path: Path) -> str:
    """Hash a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def source_digest(code: Any) -> str:
    """Hash the whole file that defines a class, function or module, so that its helpers count too.

    For a package, every module directly inside it is hashed.
    """
    return _module_digest(Path(inspect.getfile(code)))


@functools.cache
def _module_digest(path: Path) -> str:
    files = sorted(path.parent.glob("*.py")) if path.name == "__init__.py" else [path]
    return digest([file_digest(file) for file in files])
