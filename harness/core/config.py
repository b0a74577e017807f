"""`inkshield.toml`. The options of tasks and defenses are checked against their own types when planning."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from inkshield.core.errors import ConfigError, unknown

CONFIG_NAME = "inkshield.toml"

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ModelConfig(_Table):
    path: str
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    adapter: str | None = None
    batch_size: Annotated[int, Field(ge=1)] | None = None
    memorize: bool | dict[str, Any] = False
    """First fine-tune on the protected corpus. A table gives the training options."""
    defenses: Names | None = None
    tasks: Names | None = None


class CorpusConfig(_Table):
    protected: Names
    neutral: Names = []


class Config(_Table):
    profile: Literal["quick", "full"] = "quick"
    seed: int | None = None
    seeds: Annotated[list[int], Field(min_length=1)] | None = None
    keys: Annotated[int, Field(ge=1, le=10_000)] = 3
    judge: str = "local"
    models: dict[str, ModelConfig] = {}
    defenses: dict[str, dict[str, Any]] = {}
    corpus: CorpusConfig | None = None
    tasks: dict[str, dict[str, Any]] = {}
    gates: list[dict[str, Any]] = []

    @model_validator(mode="after")
    def _one_way_to_seed(self) -> Self:
        if self.seeds and self.seed is not None:
            raise ValueError("set seed or seeds, not both")
        return self

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seeds or [self.seed or 0]))


_TABLES: dict[str, type[_Table]] = {"models": ModelConfig, "corpus": CorpusConfig}


def read_config(path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise ConfigError(
            f"Cannot read {path}: {error.strerror}. `inkshield init` writes a config."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    """One complaint, with no value quoted. A misspelt key comes first, since it also causes "missing"."""
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    location = [str(part) for part in first["loc"]]
    if first["type"] != "extra_forbidden":
        return f"{'.'.join(location) or 'top level'}: {first['msg'].removeprefix('Value error, ')}."
    *table, key = location
    known: Collection[str] = (_TABLES[table[0]] if table else Config).model_fields
    return (f"[{'.'.join(table)}]: " if table else "") + unknown("option", key, known)
