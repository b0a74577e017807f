"""What tasks, defenses, edits, detection tests, judges, rewards and back ends have in common."""

import inspect
import json
import uuid
from abc import ABCMeta
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import as_json, digest, file_digest
from inkshield.core.hooks import check_hooks, is_built_in
from inkshield.core.identity import Identity
from inkshield.core.keys import key_fingerprint
from inkshield.core.options import Factory, checked, defaults, set_in_body
from inkshield.core.secrets import is_secret


@dataclass(frozen=True)
class Registration:
    name: str
    factory: Factory
    version: str


class _RecordsOptions(ABCMeta):
    """Keeps the arguments of every construction, so that no class has to store them in any one way."""

    _registered: Registration | None

    @property
    def __signature__(cls) -> inspect.Signature:
        """Without this, `help` and notebooks would show the parameters of `__call__` below."""
        signature = inspect.signature(inspect.getattr_static(cls, "__init__"))
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        declared = options_of(cls)
        given = {**set_in_body(cls), **dict(zip(declared, arguments, strict=False)), **keywords}
        named = {name: value for name, value in given.items() if name in declared}
        if cls._registered:
            named = checked(cls, named)
        positional = [named.pop(name) for name, _ in zip(declared, arguments, strict=False)]
        rest = arguments[len(positional) :]
        made = super().__call__(*positional, *rest, **keywords | named)
        given = {**declared, **dict(zip(declared, positional, strict=False)), **keywords, **named}
        vars(made)["_options"] = given | ({"arguments": rest} if rest else {})
        return made


@cache
def options_of(kind: type) -> Mapping[str, Any]:
    """The default of each option of a component's class, once the class has been checked."""
    declared = defaults(kind)
    for name in set_in_body(kind).keys() - declared.keys():
        raise ConfigError(
            f"{kind.__name__} has an __init__ of its own, so it must pass {name} on from there."
        )
    if not is_built_in(kind):
        check_hooks(kind, declared)
    return declared


class Component(metaclass=_RecordsOptions):
    """The parameters of `__init__`, or the dataclass fields, are its options."""

    _kind: ClassVar[str]
    _secret: ClassVar[str] = ""
    """The attribute that holds a secret key, of which the identity gets only a fingerprint."""
    _registered: ClassVar[Registration | None] = None

    def settings(self) -> Mapping[str, Any]:
        """JSON values for whatever shapes its results besides its options and its file. No secrets."""
        return {}

    def _about(self) -> Mapping[str, Any]:
        """What a report should say of it, though it shapes no result."""
        return {}

    @property
    def identity(self) -> Identity:
        """What caches are keyed on and reports show."""
        name, version = _name_and_version(type(self))
        options, learnt = vars(self)["_options"], self.settings()
        given = dict(options)
        # A function, which may have hidden its options in a closure.
        if made_by := vars(self).get("_made_by"):
            function, arguments = made_by
            name, version = function.name, f"{function.version}/{version.partition('@')[0]}"
            options, learnt, given = arguments, {**options, **learnt}, given | arguments
        places = getattr(self, self._secret, None), vars(self).get("_keyed_with"), given.get(self._secret)
        key = next((each for each in places if each is not None), None)
        hidden = list(filter(is_secret, given))
        try:
            options, learnt, about = (
                _frozen(each, self._secret, hidden) for each in (options, learnt, self._about())
            )
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"The {self._kind} {name} has an option or setting that a cache key cannot hold ({error}). "
                "Take a name or a path instead, and load it in prepare()."
            ) from None
        return Identity(
            self._kind, name, options, version, learnt, None if key is None else key_fingerprint(key), about
        )

    def __setattr__(self, name: str, value: object) -> None:
        """An option that is set again gives the component a new identity."""
        super().__setattr__(name, value)
        if name in vars(self).get("_options", ()):
            vars(self)["_options"] = vars(self)["_options"] | {name: value}

    def __repr__(self) -> str:
        options = vars(self).get("_options", {}).items()
        shown = (f"{name}={value!r}" for name, value in options if not is_secret(name))
        return f"{type(self).__name__}({', '.join(shown)})"


@cache
def _name_and_version(kind: type[Component]) -> tuple[str, str]:
    """The version is that of the class and of each base, since a change in any of them changes it."""
    versions = [
        own.version if (own := vars(each).get("_registered")) else file_version(each)
        for each in kind.__mro__
        if vars(each).get("_registered") or not is_built_in(each)
    ]
    version = "/".join(dict.fromkeys(versions))
    if own := vars(kind).get("_registered"):
        return own.name, version
    # Two classes that one function defines share their name and their file, but not their closure.
    return kind.__name__, version + (f"@{uuid.uuid4().hex}" if "<locals>" in kind.__qualname__ else "")


def file_version(code: Any) -> str:
    """A hash of the whole file that defines a class or function, so that its helpers count too."""
    try:
        return file_digest(Path(inspect.getfile(code)))
    except (TypeError, OSError):  # typed at a prompt, so nothing that another process made can be its own
        return uuid.uuid4().hex


def _frozen(values: Mapping[str, Any], secret: str, hidden: Sequence[str]) -> dict[str, Any]:
    """A copy in plain JSON, which no later change to a value can reach. The `hidden` become fingerprints."""
    shown = {name: value for name, value in values.items() if name != secret}
    copy: dict[str, Any] = json.loads(json.dumps(shown, default=_as_json))
    return copy | {name: key_fingerprint(digest(copy[name])) for name in hidden if copy.get(name)}


def _as_json(value: Any) -> object:
    if isinstance(value, Component):
        return as_json(value.identity)
    if callable(value):
        # A lambda has no name of its own, and what a closure or an object holds cannot be seen.
        plain = inspect.isfunction(value) and not value.__closure__
        code = digest(file_version(value), value.__code__.co_firstlineno) if plain else uuid.uuid4().hex
        return f"{function_name(value)}:{code[:12]}"
    return value.tolist() if hasattr(value, "tolist") else as_json(value)


def function_name(function: Any) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"python:{named.__module__}:{named.__qualname__}"
