"""Checks a user's subclass against the hooks of its base. One that is misspelt would never be called."""

import difflib
import inspect
from collections.abc import Collection, Iterator, Sequence
from types import CodeType
from typing import Any

from inkshield.core.errors import ConfigError
from inkshield.core.options import fields_of

_NEAR = 0.8


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("inkshield", "builtins", "abc")


def check_hooks(kind: type, options: Collection[str]) -> None:
    bases = [each for each in reversed(kind.__mro__) if is_built_in(each)]
    hooks = _public(bases)
    written = _public([each for each in reversed(kind.__mro__) if each not in bases])
    for name in (each.name for each in fields_of(kind)):
        if inspect.isroutine(hooks.get(name)) or isinstance(hooks.get(name), property):
            raise ConfigError(f"{kind.__name__} has the option {name!r}, which its base uses. Rename it.")
    for name in written.keys() & hooks.keys():
        _check_arguments(f"{kind.__name__}.{name}", written[name], hooks[name])

    members = [member for each in kind.__mro__ if each not in bases for member in vars(each).values()]
    used = {name for member in members for name in _names_in(_code_of(member))}
    acts = any(inspect.isfunction(hooks.get(name)) for name in written)
    for name in sorted(written.keys() - hooks.keys() - used - set(options)):
        # A class with no hook at all must have meant its method for one, however unlike the names.
        cutoff = 0.0 if inspect.isfunction(written[name]) and not acts else _NEAR
        if nearest := difflib.get_close_matches(name, hooks.keys() - written.keys(), 1, cutoff):
            raise ConfigError(
                f"{kind.__name__}.{name} is not a hook, so it would never be used. Did you mean "
                f"{nearest[0]!r}? If it is a helper of your own, begin its name with an underscore."
            )


def _public(kinds: Sequence[type]) -> dict[str, Any]:
    return {name: member for kind in kinds for name, member in vars(kind).items() if name[0] != "_"}


def _check_arguments(name: str, written: object, hook: object) -> None:
    if inspect.isfunction(written) and inspect.isfunction(hook):
        parameters = inspect.signature(hook).parameters.values()
        passed = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
        try:
            inspect.signature(written).bind_partial(*passed)
        except TypeError:
            raise ConfigError(f"{name} must take the arguments ({', '.join(passed)}).") from None


def _code_of(member: Any) -> object:
    function: Any = member.fget if isinstance(member, property) else getattr(member, "func", member)
    return getattr(inspect.unwrap(function), "__code__", None)


def _names_in(code: object) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from code.co_names
        for inner in code.co_consts:
            yield from _names_in(inner)
