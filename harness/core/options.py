"""The typed parameters of a task or defense, as options in `inkshield.toml`."""

import inspect
import keyword
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from inkshield.core.errors import ConfigError, unknown


def parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The named parameters of a class or function, with their annotations resolved."""
    if inspect.isclass(factory) and factory.__init__ is object.__init__:
        return {}
    declared = factory.__init__ if inspect.isclass(factory) else factory
    # A dataclass's generated __init__ cannot resolve annotations that its bases wrote as strings.
    hints = typing.get_type_hints(factory if hasattr(factory, "__dataclass_fields__") else declared)
    return {
        name: parameter.replace(annotation=hints.get(name, Any))
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def option_values(instance: object) -> dict[str, Any]:
    """The options that `instance` was built with."""
    names = [] if type(instance).__init__ is object.__init__ else inspect.signature(type(instance)).parameters
    for name in names:
        if not hasattr(instance, name):
            raise ConfigError(
                f"{type(instance).__name__} must keep its parameter {name!r} as self.{name}, "
                "so that cached outputs are not reused when it changes."
            )
    return {name: getattr(instance, name) for name in names}


def require(options: object, name: str, valid: bool, allowed: str) -> None:
    """Refuse the option `name` of a task or defense unless it is `valid`."""
    if not valid:
        raise ConfigError(f"{name.rstrip('_')} must be {allowed}, got {getattr(options, name)!r}.")


def checked(
    factory: Callable[..., Any], options: Mapping[str, Any], where: str, folder: Path
) -> dict[str, Any]:
    """`options` converted to the factory's types, with paths made relative to `folder`."""
    from pydantic import TypeAdapter, ValidationError

    declared = parameters(factory)
    values = {}
    for key, value in options.items():
        name = f"{key}_" if keyword.iskeyword(key) else key  # `lambda` in a config is `lambda_` in Python
        if name not in declared:
            raise ConfigError(f"{where}: {unknown('option', name, declared)}")
        try:
            value = TypeAdapter(declared[name].annotation).validate_python(value)
        except ValidationError as error:
            raise ConfigError(f"{where} {name}: {error.errors()[0]['msg']}, got {value!r}.") from None
        values[name] = folder / value.expanduser() if isinstance(value, Path) else value
    for name, parameter in declared.items():
        if parameter.default is parameter.empty and name not in values:
            raise ConfigError(f"{where}: the option {name!r} has no default, so it must be set.")
    return values
