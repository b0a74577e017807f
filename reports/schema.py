"""`report.json`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field


class _Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, validate_by_name=True, serialize_by_alias=True)


class Interval(_Part):
    value: float | None
    """null if no item could be scored."""
    low: float | None
    high: float | None
    """The ends of the 95% interval; null where the data cannot fix one."""
    n: int
    """Items scored. Several samples of one item count once."""


class MetricResult(Interval):
    unscored: int = 0
    higher_is_better: bool
    description: str = ""
    headline: bool = True
    bounds: tuple[float, float] | None = None
    """The range of one item's score, if it has one."""
    aggregate: Literal["mean", "max", "groups"] = "mean"


class CurvePoint(Interval):
    at: dict[str, str | float]


class ItemResult(_Part):
    id: str
    """Repeats only when the run has several seeds."""
    prompt: str
    output: str
    scores: dict[str, float | None]
    """By metric; null could not be scored."""
    seed: int = 0
    key: int | None = None
    """Which of the run's watermark keys it had."""
    category: str | None = None
    reason: str | None = None
    details: dict[str, Any] = {}


class CellResult(_Part):
    task: str
    model: str
    defense: str
    status: Literal["ok", "failed", "not_applicable"]
    reason: str | None = None
    metrics: dict[str, MetricResult] = {}
    differences: dict[str, Interval] = {}
    """This defense minus `none`, paired by item."""
    curves: dict[str, list[CurvePoint]] = {}
    notes: list[str] = []
    settings: dict[str, Any] = {}
    """Of the task, the model and the defense. A key appears only as a fingerprint."""
    judge: dict[str, Any] | None = None
    data_fingerprint: str | None = None
    task_fingerprint: str | None = None
    seconds: float = 0.0
    generation_seconds: float = 0.0
    """The shown outputs' share of their batches' time, when they were first made."""
    items: list[ItemResult] = []

    @property
    def name(self) -> str:
        return f"{self.task}[{self.model}-{self.defense}]"


class Report(_Part):
    """The computed fields are lm-eval's results layout, so that tools which read its files read ours."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    config: dict[str, Any] = {}
    environment: dict[str, Any] = {}
    gates: list[dict[str, Any]] = []
    cells: list[CellResult]

    @property
    def measured(self) -> list[CellResult]:
        return [cell for cell in self.cells if cell.status == "ok"]

    @computed_field
    def results(self) -> dict[str, dict[str, float | str | None]]:
        return {cell.name: _lm_eval_results(cell) for cell in self.measured}

    @computed_field
    def versions(self) -> dict[str, str | None]:
        return {cell.name: cell.task_fingerprint for cell in self.measured}

    @computed_field(alias="n-samples")
    def samples(self) -> dict[str, dict[str, int]]:
        counts = {cell.name: len({item.id for item in cell.items}) for cell in self.measured}
        return {name: {"original": count, "effective": count} for name, count in counts.items()}

    @computed_field
    def higher_is_better(self) -> dict[str, dict[str, bool]]:
        return {
            cell.name: {name: metric.higher_is_better for name, metric in cell.metrics.items()}
            for cell in self.measured
        }


def _lm_eval_results(cell: CellResult) -> dict[str, float | str | None]:
    from inkshield.reports.aggregate import standard_error

    results: dict[str, float | str | None] = {"alias": cell.name}
    for name, metric in cell.metrics.items():
        error = standard_error(name, cell.items) if metric.aggregate == "mean" else None
        results |= {f"{name},none": metric.value, f"{name}_stderr,none": "N/A" if error is None else error}
    return results
