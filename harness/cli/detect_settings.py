"""Where `inkshield detect` gets the generator's settings: from flags, a config or a saved report."""

import contextlib
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from inkshield.core import registry
from inkshield.core.config import Config, read_config
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.keys import KEY_VARIABLE, key_fingerprint, key_number
from inkshield.core.options import checked, parameters
from inkshield.core.stack import Stack
from inkshield.running.catalogue import Catalogue, DefenseRecipe
from inkshield.watermarks.gumbel import VLLM_WINDOW, Gumbel

Part = tuple[registry.Factory, Mapping[str, Any]]


@dataclass(frozen=True)
class Settings:
    defense: str
    parts: tuple[Part, ...]
    model: str | None
    """A hub id or a folder that has the tokenizer."""
    revision: str | None = None
    source: Path | None = None
    """The file that the settings are from. Flags may not contradict it."""
    key_fingerprint: str | None = None

    @classmethod
    def from_flags(cls, defense: str, model: str | None) -> Self:
        # The full profile resamples from the most keys, so it also finds text that was made with fewer.
        return cls(defense, Catalogue(Config(profile="full"), Path()).recipe(defense).parts, model)

    @classmethod
    def from_vllm(cls, model: str | None) -> Self:
        if not secret_key().isdigit():
            raise ConfigError(f"vLLM's key is a whole number. Set {KEY_VARIABLE} to it, in decimal digits.")
        return cls("gumbel", ((Gumbel, {"window": VLLM_WINDOW}),), model)

    @classmethod
    def from_config(cls, path: Path, defense: str, model: str | None) -> Self:
        config = read_config(path)
        catalogue, revision = Catalogue(config, path.absolute().parent), None
        name = next(iter(config.models)) if model is None and len(config.models) == 1 else model
        if name is not None and name in config.models:
            found = config.models[name]
            model, revision = _tokenizer_of(found.model_dump())
            model = model and catalogue.model_path(model)
        return cls(defense, catalogue.recipe(defense).parts, model, revision, path)

    @classmethod
    def from_report(cls, path: Path, defense: str, model: str | None) -> Self:
        from inkshield.reports.files import read_report

        cells = [cell for cell in read_report(path).measured if "defense" in cell.settings]
        if defense not in (names := {cell.defense for cell in cells}):
            raise ConfigError(f"{path}: {unknown('defense', defense, names)}")
        by_model = {cell.model: cell for cell in cells if cell.defense == defense}
        if model is None and len(by_model) > 1:
            raise ConfigError(f"{path} has several models. Give --model, one of: {', '.join(by_model)}.")
        cell, revision = by_model.get(model or "") or next(iter(by_model.values())), None
        if model is None or model in by_model:
            model, revision = _tokenizer_of(cell.settings.get("model", {}))
        saved = cell.settings["defense"]
        key = next((part["key"] for part in saved if "key" in part), None)
        return cls(defense, tuple(_saved_part(part, path) for part in saved), model, revision, path, key)

    def changed(self, assignments: Sequence[str]) -> Self:
        """With each "option=value" given to the parts that have that option."""
        parts = [(factory, dict(options)) for factory, options in self.parts]
        for assignment in assignments:
            name, value = _assigned(assignment)
            owners = [(factory, options) for factory, options in parts if name in parameters(factory)]
            if not owners:
                known = {option for factory, _ in parts for option in parameters(factory)} - {"key"}
                raise ConfigError(f"--set: {unknown('option', name, known)}")
            for factory, options in owners:
                before = options.get(name, parameters(factory)[name].default)
                options.update(checked(factory, options | {name: value}, "--set", Path()))
                if self.source and options[name] != before:
                    raise ConfigError(
                        f"{self.source} has {name} = {before!r}, and text made with that cannot be detected "
                        f"with {value!r}. Leave out --set {name}, or leave out the file."
                    )
        return replace(self, parts=tuple(parts))

    def stack(self) -> Stack:
        key = secret_key()
        if self.key_fingerprint not in (None, key_fingerprint(key)):
            raise ConfigError(
                f"{KEY_VARIABLE} is not the key that {self.source} was made with. Set it to that key. "
                f"A run without {KEY_VARIABLE} uses test keys of its own."
            )
        stack = DefenseRecipe(self.defense, self.parts).build().with_key(key)
        if not stack.watermarks:
            raise ConfigError(f"The defense {self.defense!r} has no watermark. Name one with --defense.")
        return stack


def secret_key() -> str:
    if not (key := os.environ.get(KEY_VARIABLE)):
        raise ConfigError(f"Set {KEY_VARIABLE} to the key that the text was marked with.")
    key_number(key)
    return key


def _tokenizer_of(model: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """A served model's revision is a label, not a commit."""
    if model.get("path"):
        return model["path"], model.get("revision")
    return model.get("tokenizer") or model.get("name"), None


def _saved_part(saved: Mapping[str, Any], path: Path) -> Part:
    kinds = {factory.__name__: factory for factory in registry.defense.all().values()}
    if (factory := kinds.get(saved.get("kind", ""))) is None:
        raise ConfigError(
            f"{path} uses the defense class {saved.get('kind')!r}, which no installed package registers. "
            "Give its package an `inkshield` entry point."
        )
    options = {name: saved[name] for name in parameters(factory) if name in saved and name != "key"}
    return factory, checked(factory, options, str(path), path.parent)


def _assigned(assignment: str) -> tuple[str, Any]:
    """The value is read as TOML, or else as a bare word."""
    name, equals, value = map(str.strip, assignment.partition("="))
    if not equals:
        raise ConfigError("--set takes OPTION=VALUE, as in --set window=4.")
    if name == "key":
        raise ConfigError(f"A key on the command line is visible to others. Set {KEY_VARIABLE} instead.")
    with contextlib.suppress(tomllib.TOMLDecodeError, RecursionError):
        return name, tomllib.loads(f"value = {value}")["value"]
    return name, value
