"""Checks a user's subclass against the hooks of its base. One that is misspelt would never be called."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from inkshield.core.errors import ConfigError
from inkshield.core.options import fields_of

_NEAR = 0.8


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("inkshield", "builtins", "abc")


def check_hooks(kind: type, options: Collection[str]) -> None:
    bases = [each for each in reversed(kind.__mro__) if is_built_in(each)]
    abstract = {name for each in bases for name in getattr(each, "__abstractmethods__", ())}
    hooks = _public(bases, abstract)
    written = _public([each for each in reversed(kind.__mro__) if each not in bases], abstract)
    for name in (each.name for each in fields_of(kind)):
        if inspect.isroutine(hooks.get(name)) or isinstance(hooks.get(name), property):
            raise ConfigError(f"{kind.__name__} has the option {name!r}, which its base uses. Rename it.")
    for name in written.keys() & hooks.keys():
        _check_arguments(f"{kind.__name__}.{name}", written[name], hooks[name])

    used = set(_names_used(each for each in kind.__mro__ if each not in bases))
    free = {name: hook for name, hook in hooks.items() if name not in written}
    for name in sorted(written.keys() - hooks.keys() - used):
        if name in options:
            inherited = [each for each in free if each in options]
            if nearest := difflib.get_close_matches(name, inherited, 1, _NEAR):
                raise ConfigError(
                    f"{kind.__name__} never reads its option {name!r}. Did you mean {nearest[0]!r}? "
                    "If not, give it a name that is less alike."
                )
        elif nearest := difflib.get_close_matches(name, free, 1, _NEAR) or difflib.get_close_matches(
            name, _meant_for(kind, name, written, hooks), 1, 0.0
        ):
            raise ConfigError(
                f"{kind.__name__}.{name} is not a hook, so it would never be used. Did you mean "
                f"{nearest[0]!r}? If it is a helper of your own, begin its name with an underscore."
            )
    for name in sorted(getattr(kind, "__abstractmethods__", ())):
        taken = f"({', '.join(_positional(hooks[name]))})" if inspect.isfunction(hooks.get(name)) else ""
        raise ConfigError(f"{kind.__name__} must define {name}{taken}.")


def _meant_for(kind: type, name: str, written: Mapping[str, Any], hooks: Mapping[str, Any]) -> list[str]:
    """The hooks that a method which nothing calls may have been meant as, however unlike the names."""
    if not inspect.isfunction(written[name]):
        return []
    methods = {each for each, hook in hooks.items() if inspect.isfunction(hook)}
    inherits_a_job = any(is_built_in(each) and vars(each).get("_registered") for each in kind.__mro__)
    if not inherits_a_job and methods.isdisjoint(written):
        return list(getattr(kind, "__abstractmethods__", ()) or methods)
    taken = _positional(written[name])
    if name not in vars(kind) or len(taken) < 2:  # a base's helper may be for another subclass
        return []
    return [each for each in methods - written.keys() if _positional(hooks[each]) == taken]


def _public(kinds: Sequence[type], also: Collection[str]) -> dict[str, Any]:
    return {
        name: member
        for kind in kinds
        for name, member in vars(kind).items()
        if name[0] != "_" or name in also
    }


def _positional(function: Callable[..., Any], required: bool = False) -> list[str]:
    return [
        p.name
        for p in inspect.signature(function).parameters.values()
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) and (p.default is p.empty or not required)
    ]


def _check_arguments(name: str, written: object, hook: object) -> None:
    if inspect.isfunction(written) and inspect.isfunction(hook):
        passed = _positional(hook, required=True)
        error = ConfigError(f"{name} must take the arguments ({', '.join(passed)}).")
        if len(_positional(written, required=True)) > len(_positional(hook)):
            raise error
        try:
            inspect.signature(written).bind_partial(*passed)
        except TypeError:
            raise error from None


def _names_used(kinds: Iterable[type]) -> Iterator[str]:
    """A member's mention of its own name is no use of it, nor is a dataclass's storing of a field."""
    for kind in kinds:
        for own, member in vars(kind).items():
            code = _code_of(member)
            if not (own == "__init__" and getattr(code, "co_filename", "") == "<string>"):
                yield from (name for name in _names_in(code) if name != own)


def _code_of(member: Any) -> object:
    function: Any = member.fget if isinstance(member, property) else getattr(member, "func", member)
    return getattr(inspect.unwrap(function), "__code__", None)


def _names_in(code: object) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from code.co_names
        for inner in code.co_consts:
            yield from _names_in(inner)
