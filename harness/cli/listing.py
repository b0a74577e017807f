"""`inkshield list`."""

import dataclasses
import inspect
import json
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from inkshield.core import registry
from inkshield.core.bundled import is_bundled
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.options import parameters


def list_all(
    profile: Annotated[str, typer.Option(help="Show the defaults of this profile: quick or full.")] = "quick",
) -> None:
    """List the tasks with their metrics, the defenses, and the options of each."""
    if profile not in ("quick", "full"):
        raise ConfigError(unknown("profile", profile, ("quick", "full")))
    print("Tasks, for [tasks.NAME]. All also report degenerate_rate and truncated_rate.")
    for name, factory in registry.task.all().items():
        _heading(name, factory)
        for metric in getattr(factory, "metrics", ()):
            direction = "higher" if metric.higher_is_better else "lower"
            _detail(f"{metric.name} ({direction} is better): {metric.description}")
        _options(factory, profile)
    print("\nDefenses, for [defenses.NAME]. Stack them with +.")
    for name, factory in registry.defense.all().items():
        _heading(name, factory)
        _options(factory, profile)


def _heading(name: str, factory: Callable[..., Any]) -> None:
    summary = (inspect.getdoc(factory) or "").partition("\n")[0]
    print(f"\n  {name}: {summary}")


def _options(factory: Callable[..., Any], profile: str) -> None:
    fields = dataclasses.fields(factory) if dataclasses.is_dataclass(factory) else ()
    defaults = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
    defaults |= getattr(factory, "profiles", {}).get(profile, {})
    shown = [
        _option(name.removesuffix("_"), defaults.get(name, parameter.default))
        for name, parameter in parameters(factory).items()
        if name != "key"  # a run supplies it
    ]
    if shown:
        _detail(f"options: {', '.join(shown)}")


def _option(name: str, default: Any) -> str:
    if default is inspect.Parameter.empty:
        return f"{name} (required)"
    if is_bundled(default):
        default = f"bundled:{Path(default).name}"
    if dataclasses.is_dataclass(default) and not isinstance(default, type):
        default = dataclasses.asdict(default)
    return name if default is None else f"{name}={json.dumps(default, separators=(',', ':'), default=str)}"


def _detail(text: str) -> None:
    print(textwrap.fill(text, 110, initial_indent=" " * 6, subsequent_indent=" " * 8, break_long_words=False))
