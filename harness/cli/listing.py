"""`inkshield list`."""

import inspect
import json
import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python

from inkshield.cli.options import Plugin
from inkshield.core.bundled import is_bundled
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.options import REQUIRED, defaults
from inkshield.core.plugins import load_plugins
from inkshield.core.registry import registries

_HEADINGS = {
    "task": "Tasks, for [tasks.NAME]. All also report empty_rate, degenerate_rate and truncated_rate.",
    "defense": "Defenses, for [defenses.NAME]. Stack them with +.",
    "edit": "Edits, for `edits` in watermark_power.",
    "detection test": "Detection tests, for `tests` and --test.",
    "judge": "Judges, for `judge`.",
    "reward": "Rewards, for `reward`.",
    "backend": "Back ends. Name your own in a model's `backend`, with its options in `args`.",
}
_SUPPLIED = ("key", "cache")  # by a run


def list_all(
    profile: Annotated[str, typer.Option(help="Show the defaults of this profile: quick or full.")] = "quick",
    plugin: Plugin = None,
) -> None:
    """List every component with its version and options, those of your conftest.py too."""
    if profile not in ("quick", "full"):
        raise ConfigError(unknown("profile", profile, ("quick", "full")))
    load_plugins(Path.cwd(), plugin)
    for kind, heading in _HEADINGS.items():
        print(heading)
        registry = registries()[kind]
        for name, entry in registry.all().items():
            summary = inspect.cleandoc(entry.factory.__doc__ or "").partition("\n")[0]
            print(f"\n  {name}: {summary}" if summary else f"\n  {name}")
            metrics = getattr(entry.factory, "metrics", ())
            for metric in metrics if isinstance(metrics, Sequence) else ():  # lm-eval's depend on its task
                direction = "higher" if metric.higher_is_better else "lower"
                _detail(f"{metric.name} ({direction} is better): {metric.description}")
            options = defaults(entry.factory) | registry.profile(name, profile)
            shown = [
                _option(key.removesuffix("_"), value)
                for key, value in options.items()
                if key not in _SUPPLIED
            ]
            _detail(f"version {entry.version[:8]}" + (f"; options: {', '.join(shown)}" if shown else ""))
        print()


def _option(name: str, default: Any) -> str:
    if default is REQUIRED:
        return f"{name} (required)"
    if is_bundled(default):
        default = f"bundled:{Path(default).name}"
    written = json.dumps(default, separators=(",", ":"), default=partial(to_jsonable_python, fallback=str))
    return name if default is None else f"{name}={written}"


def _detail(text: str) -> None:
    print(textwrap.fill(text, 110, initial_indent=" " * 6, subsequent_indent=" " * 8, break_long_words=False))
