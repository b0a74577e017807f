"""`inkshield.toml`. The options of tasks and defenses are checked against their own types when planning."""

import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from inkshield.core.errors import ConfigError, unknown
from inkshield.core.gates import GateConfig
from inkshield.core.secrets import refuse_secrets

CONFIG_NAME = "inkshield.toml"
_MOST_CHARACTERS = 1_000_000
_MOST_LEVELS = 64
# tomllib's time and memory grow with the square of a dotted key's parts.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{_MOST_LEVELS}}}""")
_BAD_ESCAPE = re.compile("Unescaped|Invalid hex|Escaped character")
_BACKSLASHES = (
    "Between double quotes a backslash starts an escape. "
    "Write a Windows path in single quotes, as 'C:\\Users\\me', or with forward slashes."
)

T = TypeVar("T", bound=BaseModel)
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


Source = Literal["path", "outputs", "backend", "url"]

_PROMPTING = {"system", "thinking", "template_args"}
_SERVED = {
    "url",
    "name",
    "revision",
    "tokenizer",
    "api_key_env",
    "concurrency",
    "args",
    "timeout",
    *_PROMPTING,
}
_OPTIONS_BY_SOURCE: dict[Source, set[str]] = {
    "path": {"revision", "dtype", "device", "adapter", "batch_size", "memorize", *_PROMPTING},
    "outputs": {"columns", "tokenizer"},
    "backend": _SERVED,
    "url": _SERVED,
}


class ModelConfig(_Section):
    path: str | None = None
    revision: str | None = None
    """For a served model, any label that changes whenever the weights behind it do."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    adapter: str | None = None
    batch_size: Annotated[int, Field(ge=1)] | None = None
    memorize: bool | dict[str, Any] = False
    """First fine-tune on the protected corpus. A table gives the training options."""

    url: Annotated[str, Field(pattern=r"^https?://[^\s/]+\S*$")] | None = None
    backend: str | None = None
    """A registered back end, or else one of lm-eval's models."""
    name: str | None = None
    tokenizer: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    concurrency: Annotated[int, Field(ge=1, le=1024)] | None = None
    args: dict[str, Any] | None = None
    """The back end's own arguments, or for a plain url more fields for each request."""

    timeout: Annotated[float, Field(gt=0)] | None = None
    """The most seconds that one request may take."""

    system: str | None = None
    """The system prompt that the model is deployed with."""
    thinking: bool | None = None
    template_args: dict[str, Any] | None = None
    """More variables for the chat template."""

    outputs: str | None = None
    columns: dict[str, str] | None = None

    defenses: Names | None = None
    tasks: Names | None = None

    @property
    def source(self) -> Source:
        return next(source for source in _OPTIONS_BY_SOURCE if getattr(self, source))

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if not any(getattr(self, source) for source in _OPTIONS_BY_SOURCE):
            raise ValueError("set path (a hub id or a folder), url, backend or outputs")
        allowed = {self.source, "defenses", "tasks", *_OPTIONS_BY_SOURCE[self.source]}
        if strays := sorted(self.model_dump(exclude_defaults=True).keys() - allowed):
            raise ValueError(f"{strays[0]} does not go with {self.source}; remove one of them")
        refuse_secrets(
            {"url": self.url, "args": self.args},
            "Put the key in an environment variable, and name that in api_key_env",
        )
        return self


class CorpusConfig(_Section):
    protected: Names
    neutral: Names = []
    scene_questions: str | None = None
    fact_questions: str | None = None
    question_writer: str | None = None
    questions_per_document: Annotated[int, Field(ge=1)] = 40
    training_share: Annotated[float, Field(ge=0, le=0.9)] = 0.4


class Config(_Section):
    profile: Literal["quick", "full"] = "quick"
    seed: int | None = None
    seeds: Annotated[list[int], Field(min_length=1)] | None = None
    keys: Annotated[int, Field(ge=1, le=10_000)] = 20
    judge: str = "local"
    models: dict[str, ModelConfig] = {}
    defenses: dict[str, dict[str, Any]] = {}
    corpus: CorpusConfig | None = None
    tasks: dict[str, dict[str, Any]] = {}
    gates: list[GateConfig] = []
    extra_samples: Annotated[int, Field(ge=0, le=100)] = 8
    """The most that a gate may draw of each item of a cell, to confirm a loss."""

    @model_validator(mode="after")
    def _one_way_to_seed(self) -> Self:
        if self.seeds and self.seed is not None:
            raise ValueError("set seed or seeds, not both")
        return self

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seeds or [self.seed or 0]))


_TABLES: dict[str, type[BaseModel]] = {"models": ModelConfig, "corpus": CorpusConfig, "gates": GateConfig}


def find_config(path: Path | None, root: Path) -> tuple[Config, Path]:
    """`path`, else the config in `root`, else the quick set-up; and the folder that its paths start from."""
    if path is None and not (root / CONFIG_NAME).exists():
        return Config(), root
    path = path or root / CONFIG_NAME
    return read_config(path), path.absolute().parent


def nearest_config(start: Path, root: Path) -> Path | None:
    """The config in `start` or a folder above it, up to `root`; else the one in `root`."""
    folders = [start, *(each for each in start.parents if each.is_relative_to(root)), root]
    return next((each / CONFIG_NAME for each in folders if (each / CONFIG_NAME).exists()), None)


def read_config(path: Path) -> Config:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS or _DEEP_KEY.search(text):
            raise ConfigError(
                f"{path} is over a config's limit of {_MOST_CHARACTERS:,} characters, or of {_MOST_LEVELS} "
                "levels in a key. Check the path, and keep data in files of its own."
            )
        if "\0" in text:  # UTF-16 with no byte order mark
            raise UnicodeError
        return validated(Config, tomllib.loads(text), str(path))
    except OSError as error:
        raise ConfigError(
            f"Cannot read {path}: {error.strerror}. `inkshield init` writes a config."
        ) from None
    except UnicodeError:
        raise ConfigError(
            f"{path} is not UTF-8 text; PowerShell's > writes UTF-16, for one. Save it again as UTF-8."
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = f" {_BACKSLASHES}" if _BAD_ESCAPE.match(str(error)) else ""
        raise ConfigError(f"{path} is not valid TOML: {error}.{remedy}") from None


def validated(table: type[T], values: Mapping[str, Any], where: str) -> T:
    try:
        return table.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"{where}: {_explain(error, table)}") from None


def _explain(error: ValidationError, top: type[BaseModel]) -> str:
    """One complaint, with no value quoted. A misspelt key comes first, since it also causes "missing"."""
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    location = [str(part) for part in first["loc"]]
    if first["type"] != "extra_forbidden":
        message = first["msg"].removeprefix("Value error, ")
        return f"{'.'.join(location)}: {message}." if location else f"{message}."
    *table, key = location
    known: Collection[str] = (_TABLES[table[0]] if table else top).model_fields
    return (f"[{'.'.join(table)}]: " if table else "") + unknown("option", key, known)
