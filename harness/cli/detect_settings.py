"""Where `inkshield detect` gets the generator's settings: from flags, a config or a saved report."""

import contextlib
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from inkshield.core import Defense, Identity, Stack
from inkshield.core import defense as defenses
from inkshield.core.config import Config, read_config
from inkshield.core.errors import ConfigError, located, unknown
from inkshield.core.keys import KEY_VARIABLE, key_fingerprint, key_number
from inkshield.core.options import defaults
from inkshield.core.registry import Recipe
from inkshield.core.secrets import is_secret
from inkshield.running.catalogue import Catalogue, StackRecipe
from inkshield.watermarks.schemes.gumbel import VLLM_WINDOW


@dataclass(frozen=True)
class DetectSettings:
    defense: str
    parts: tuple[Recipe[Defense], ...]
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
        return cls("gumbel", (defenses.recipe("gumbel", {"window": VLLM_WINDOW}),), model)

    @classmethod
    def from_config(cls, path: Path, defense: str, model: str | None) -> Self:
        config = read_config(path)
        catalogue, revision = Catalogue(config, path.absolute().parent), None
        name = next(iter(config.models)) if model is None and len(config.models) == 1 else model
        if name is not None and name in config.models:
            table = catalogue.with_paths(config.models[name])
            # A served model's revision is a label, not a commit.
            model, revision = table.path or table.tokenizer or table.name, table.path and table.revision
        return cls(defense, catalogue.recipe(defense).parts, model, revision, path)

    @classmethod
    def from_report(cls, path: Path, defense: str, model: str | None) -> Self:
        from inkshield.reports.files import read_report

        cells = [(cell, cell.identities) for cell in read_report(path).measured if cell.identities]
        if defense not in (names := {cell.defense for cell, _ in cells}):
            raise ConfigError(f"{path}: {unknown('defense', defense, names)}")
        by_model = {cell.model: made_by for cell, made_by in cells if cell.defense == defense}
        if model is None and len(by_model) > 1:
            raise ConfigError(f"{path} has several models. Give --model, one of: {', '.join(by_model)}.")
        made_by, revision = by_model.get(model or "") or next(iter(by_model.values())), None
        if model is None or model in by_model:
            model, revision = made_by.tokenizer or (None, None)
        key = next((part.key for part in made_by.defense if part.key), None)
        return cls(
            defense, tuple(_recipe(part, path) for part in made_by.defense), model, revision, path, key
        )

    def changed(self, assignments: Sequence[str]) -> Self:
        """With each "option=value" given to the parts that have that option."""
        parts = list(self.parts)
        for name, value in map(_assigned, assignments):
            known = [defaults(part.registered.factory) | part.options for part in parts]
            if not any(name in options for options in known):
                raise ConfigError(f"--set: {unknown('option', name, set().union(*known) - {'key'})}")
            for place, (part, before) in enumerate(zip(parts, known, strict=True)):
                if name in before:
                    with located("--set"):
                        parts[place] = defenses.recipe(part.registered.name, {**part.options, name: value})
                    if self.source and parts[place].options[name] != before[name]:
                        raise ConfigError(
                            f"{self.source} has {name} = {before[name]!r}, and text made with that cannot be "
                            f"detected with {value!r}. Leave out --set {name}, or leave out the file."
                        )
        return replace(self, parts=tuple(parts))

    def stack(self) -> Stack:
        key = secret_key()
        if self.key_fingerprint not in (None, key_fingerprint(key)):
            raise ConfigError(
                f"{KEY_VARIABLE} is not the key that {self.source} was made with. Set it to that key. "
                f"A run without {KEY_VARIABLE} uses test keys of its own."
            )
        stack = StackRecipe(self.defense, self.parts).build().with_key(key)
        if not stack.watermarks:
            raise ConfigError(f"The defense {self.defense!r} has no watermark. Name one with --defense.")
        return stack


def secret_key() -> str:
    if not (key := os.environ.get(KEY_VARIABLE)):
        raise ConfigError(f"Set {KEY_VARIABLE} to the key that the text was marked with.")
    key_number(key)
    return key


def _recipe(saved: Identity, path: Path) -> Recipe[Defense]:
    if saved.name not in defenses.all():
        raise ConfigError(
            f"{path} uses the defense {saved.name!r}, which nothing registers here. "
            "Name the file that does with --plugin."
        )
    declared = defaults(defenses[saved.name].factory)
    # Of an option that is named like a secret, a report holds only a fingerprint.
    options = {k: v for k, v in saved.options.items() if k in declared and not is_secret(k)}
    with located(str(path)):
        return defenses.recipe(saved.name, options, path.parent)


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
