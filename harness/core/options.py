"""The typed parameters of a component, which are its options. pydantic, imported late, checks them."""

import dataclasses
import inspect
import keyword
import math
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Interval

from inkshield.core.errors import ConfigError, unknown
from inkshield.core.secrets import is_secret

PositiveInt = Annotated[int, Ge(1)]
NonNegativeInt = Annotated[int, Ge(0)]
Positive = Annotated[float, Interval(gt=0, lt=math.inf)]
NonNegative = Annotated[float, Interval(ge=0, lt=math.inf)]
Share = Annotated[float, Interval(ge=0, le=1)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]
Probability = Annotated[float, Interval(gt=0, lt=1)]
"""Neither impossible nor certain."""

Factory = Callable[..., Any]
REQUIRED = inspect.Parameter.empty


@cache
def defaults(factory: Factory) -> dict[str, Any]:
    """The default of each named parameter of a class or function, or `REQUIRED`."""
    is_class = inspect.isclass(factory)
    parameters = list(inspect.signature(_initialiser(factory)).parameters.values())[is_class:]
    found = {p.name: p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    made = {
        each.name: each.default_factory() for each in fields_of(factory) if callable(each.default_factory)
    }
    return found | {name: value for name, value in (made | set_in_body(factory)).items() if name in found}


@cache
def set_in_body(factory: Factory) -> dict[str, Any]:
    """The new values that a subclass gives to inherited fields without declaring them, as in `top_k = 5`."""
    return {
        each.name: value
        for each in fields_of(factory)
        if (value := inspect.getattr_static(factory, each.name, each.default)) is not each.default
        and not inspect.isdatadescriptor(value)
    }


def fields_of(factory: Any) -> Sequence[dataclasses.Field[Any]]:
    return dataclasses.fields(factory) if dataclasses.is_dataclass(factory) else ()


def _initialiser(factory: Factory) -> Factory:
    return factory.__init__ if inspect.isclass(factory) else factory


def _annotation(factory: Any, name: str) -> Any:
    """Only this one is evaluated, since others may name what is imported just for type checkers."""
    if any(each.name == name for each in fields_of(factory)):
        # A dataclass's generated __init__ cannot resolve annotations that its bases wrote as strings.
        owner: Any = next(each for each in factory.__mro__ if name in inspect.get_annotations(each))
        scope = {**vars(owner), **getattr(sys.modules.get(owner.__module__), "__dict__", {})}
    else:
        owner = inspect.unwrap(_initialiser(factory))
        scope = getattr(owner, "__globals__", {})
    alone = types.SimpleNamespace(__annotations__={name: inspect.get_annotations(owner).get(name, Any)})
    try:
        return typing.get_type_hints(alone, scope, include_extras=True)[name]
    except NameError as error:
        raise ConfigError(
            f"The type of the option {name!r} cannot be checked: {error}. Define or import it at the top of "
            "the file, and not under TYPE_CHECKING."
        ) from None


@cache
def _validator(factory: Factory, name: str) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    # In a tuple, since pydantic takes no config for a type that may have its own.
    wrapped: Any = types.GenericAlias(tuple, _annotation(factory, name))
    return TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True))


def checked(factory: Factory, options: Mapping[str, Any], folder: Path | None = None) -> dict[str, Any]:
    """`options` converted to the factory's types, with paths made relative to `folder`."""
    from pydantic import ValidationError

    declared, values = defaults(factory), {}
    for key, value in options.items():
        name = f"{key}_" if keyword.iskeyword(key) else key  # `lambda` in a config is `lambda_` in Python
        if name not in declared:
            raise ConfigError(unknown("option", name, declared))
        try:
            if value is not None or declared[name] is not None:  # `n: int = None` must take its default
                (value,) = _validator(factory, name).validate_python((value,))
        except ValidationError as error:
            given = "" if is_secret(name) else f", got {value!r}"
            raise ConfigError(f"{name.rstrip('_')}: {error.errors()[0]['msg']}{given}.") from None
        values[name] = folder / value.expanduser() if folder and isinstance(value, Path) else value
    for name, default in declared.items():
        if default is REQUIRED and name not in values:
            raise ConfigError(f"The option {name!r} has no default, so it must be set.")
    return values
