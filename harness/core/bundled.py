"""The data that ships with inkshield."""

from importlib.resources import files
from pathlib import Path


def bundled(name: str) -> str:
    """The path of a bundled file or folder."""
    return str(Path(str(files("inkshield.tasks"))) / "data" / name)


def lm_eval_folder() -> Path:
    """Of the tasks' YAML files."""
    return Path(bundled("")).with_name("lm_eval")


def is_bundled(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).is_relative_to(bundled(""))
