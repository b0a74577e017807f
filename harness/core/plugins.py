"""Users' own components, for commands that do not start from pytest."""

import importlib.util
import itertools
import sys
from pathlib import Path

from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import digest


def load_plugins(folder: Path | None, named: Path | None = None) -> None:
    """Import the file `named`, and each `conftest.py` that pytest would in `folder` if it uses inkshield."""
    if named and not (named.suffix == ".py" and named.is_file()):
        raise ConfigError(f"plugin must be the Python file that defines your components, got {named}.")
    conftests = [*folder.glob("conftest.py"), *sorted(folder.glob("test*/conftest.py"))] if folder else []
    for file in filter(None, [*(each for each in conftests if b"inkshield" in each.read_bytes()), named]):
        if folder and str(folder) not in sys.path:
            sys.path.append(str(folder))  # as `python -m pytest` would, for the project's own modules
        _import(file.resolve())


def _import(file: Path) -> None:
    if any(
        getattr(module, "__dict__", {}).get("__file__") == str(file) for module in list(sys.modules.values())
    ):
        return
    try:
        if not _import_in_package(file):
            _import_alone(file)
    except ImportError as error:
        raise ConfigError(f"Cannot import {file}: {error}. Install what it needs.") from error


def _import_in_package(file: Path) -> bool:
    """Under its dotted name, as pytest does, so that its relative imports work."""
    packages = list(itertools.takewhile(_is_package, file.parents))
    if not (packages and file.stem.isidentifier()):
        return False
    sys.path.insert(0, str(packages[-1].parent))
    top = importlib.util.find_spec(packages[-1].name)
    if not (top and top.origin and Path(top.origin).resolve().parent == packages[-1]):
        return False  # another package of that name is imported already
    importlib.import_module(".".join([*(each.name for each in reversed(packages)), file.stem]))
    return True


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def _import_alone(file: Path) -> None:
    name = f"inkshield_plugin_{digest(file)[:8]}_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader, "its suffix is .py"
    sys.path.append(str(file.parent))  # as under pytest, it may import the files beside it
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
