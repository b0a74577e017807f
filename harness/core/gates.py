"""The `[[gates]]` tables of `inkshield.toml`."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

SAVED = "baseline"
"""The value of `against` that means the saved report rather than a defense."""

_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Names = Annotated[
    list[str],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]


class GateConfig(BaseModel):
    """One rule, which makes a gate for each cell of its task that `models` and `defenses` let through."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    metric: str
    min: _Number | None = None
    max: _Number | None = None
    against: str | None = None
    margin: Annotated[_Number, Field(ge=0)] | None = None
    """The loss allowed, in the metric's own units."""
    models: _Names | None = None
    defenses: _Names | None = None
    strict: bool = True
    """Whether an inconclusive comparison fails."""

    @field_validator("metric")
    @classmethod
    def _names_its_task(cls, metric: str) -> str:
        if not all(metric.rpartition(".")):
            raise ValueError('write it as TASK.METRIC, such as "safety.unsafe_rate"')
        return metric

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.min is None and self.max is None) == (self.against is None):
            raise ValueError(
                "a gate needs either `against`, or else `min` or `max`; write two gates for both"
            )
        if self.against is None and self.margin is not None:
            raise ValueError("`margin` goes with `against`; move `min` or `max` itself instead")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nothing could pass")
        return self

    @property
    def task(self) -> str:
        return self.metric.rpartition(".")[0]

    @property
    def metric_name(self) -> str:
        return self.metric.rpartition(".")[2]
