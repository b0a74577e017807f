"""Where our tasks' files for lm-eval are."""

from importlib.resources import files
from pathlib import Path


def yaml_folder() -> Path:
    return Path(str(files("inkshield.tasks"))) / "lm_eval"
