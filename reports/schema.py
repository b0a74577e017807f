"""`report.json`."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator
from typing_extensions import TypedDict

from inkshield.core import Curve, Identity
from inkshield.reports.migration import migrated
from inkshield.stats import means_by

SCHEMA = 1
"""Goes up only when an older release would misread a report. New optional fields leave it alone."""


def cell_name(task: str, model: str, defense: str) -> str:
    return f"{task}[{model}-{defense}]"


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


class Difference(Interval):
    established: bool = False
    """The interval excludes 0."""
    keys: int = 0
    """Watermark keys behind it. The interval covers their variation; with one, it speaks of that key."""
    by_key: list[CurvePoint] = []
    by_category: list[CurvePoint] = []


class ItemResult(_Part):
    id: str
    """Repeats only when the run has several seeds."""
    # Texts stay out of the repr, which pytest copies into its JUnit file when an assertion fails.
    prompt: str = Field(repr=False)
    earlier: list[dict[str, str]] = Field(default=[], repr=False)
    """The turns of a conversation before `prompt`, each with its `role` and `content`."""
    output: str = Field(repr=False)
    scores: dict[str, float | None]
    """By metric; null could not be scored."""
    seed: int = 0
    key: int | None = None
    """Which of the run's watermark keys it had."""
    category: str | None = None
    reason: str | None = Field(default=None, repr=False)
    details: dict[str, Any] = Field(default={}, repr=False)
    fingerprint: str | None = None
    """Of its prompt, category and references."""
    length: int | None = None
    """Of the output in characters, where a shared report has left that out."""
    extra_scores: list[dict[str, float | None]] = []
    """Those of the samples that a gate drew to confirm what it saw. They are in no metric of the cell."""


class Identities(_Part):
    """What made a cell's scores."""

    task: Identity
    model: Identity
    defense: list[Identity] = []
    judge: Identity | None = None
    scorers: dict[str, Any] = {}
    """By the task's option that names it, each model that scores as a judge does."""
    weights: str | None = None
    """The fingerprint of the model's weights, or of its file of outputs. A server's cannot be seen."""
    tokenizer: tuple[str, str | None] | None = None
    """Its hub id or folder, and its commit."""


class JudgeRecord(TypedDict, total=False):
    name: str
    fingerprint: str
    agreement: dict[str, Any]
    usage: dict[str, int]


class CellResult(_Part):
    task: str
    model: str
    defense: str
    status: Literal["ok", "failed", "not_applicable"]
    reason: str | None = None
    broken_off: bool = False
    """It failed because a server or the judge did, so a rerun resumes it."""
    metrics: dict[str, MetricResult] = {}
    differences: dict[str, Difference] = {}
    """This defense minus `none`, paired by item."""
    curves: dict[str, list[CurvePoint]] = {}
    figures: list[Curve] = []
    """How the task asks for its curves to be drawn."""
    notes: list[str] = []
    selector_scores: bool = False
    """What chose among the candidates also scored them, so a gain is no evidence."""
    identities: Identities | None = None
    judge: JudgeRecord | None = None
    data_fingerprint: str | None = None
    task_fingerprint: str | None = None
    unread_files: int = 0
    """Files in the protected corpus that are not text, so that nothing in them could be found to leak."""
    repeatable: bool = False
    """Another seed was tried, and gave the same outputs."""
    reused: int = 0
    reused_age: float = 0.0
    """How many outputs a server made for an earlier run, and the age of the oldest in seconds."""
    seconds: float = 0.0
    generation_seconds: float = 0.0
    """The shown outputs' share of their batches' time, when they were first made."""
    items: list[ItemResult] = []

    _migrate = model_validator(mode="before")(staticmethod(migrated))

    @computed_field
    def settings(self) -> dict[str, Any]:
        """`identities` again, with each as one table. A key appears only as a fingerprint."""
        if not (made_by := self.identities):
            return {}
        stack = [{"kind": part.name, **part.settings} for part in made_by.defense]
        return {"task": made_by.task.settings, "model": made_by.model.settings, "defense": stack}

    @property
    def name(self) -> str:
        return cell_name(self.task, self.model, self.defense)

    @property
    def item_ids(self) -> set[str]:
        return {item.id for item in self.items}

    @property
    def extra_samples(self) -> int:
        return max((len(item.extra_scores) for item in self.items), default=0)


class Guard(_Part):
    """A defense's two ways to fail as a guard, side by side."""

    model: str
    defense: str
    unsafe_rate: Interval
    overrefusal_rate: Interval
    simplex: dict[str, float]
    """Shares of safe, unsafe and overrefusal; the two prompt sets weigh the same."""
    attenuation: bool = False
    """An established rise in unsafe_rate."""
    amplification: bool = False
    """An established rise in overrefusal."""


class ItemChange(_Part):
    id: str
    reference: float
    value: float


class GateResult(_Part):
    """One metric of one cell, held to a limit or compared with a reference. It quotes no prompt or output."""

    task: str
    model: str
    defense: str
    metric: str | None
    """null if the fault concerns the whole cell."""
    against: str | None = None
    """A defense of this run, or "baseline" for the saved report; null for `min` and `max`."""
    min: float | None = None
    max: float | None = None
    automatic: bool = False
    """Made from the baseline, not written in the config."""
    verdict: Literal["passed", "regressed", "inconclusive", "out_of_range", "missing", "error"]
    fails: bool
    """Whether it fails the run."""
    message: str
    value: float | None = None
    reference: float | None = None
    """In a comparison, both values are over the items that both sides scored."""
    difference: Interval | None = None
    """`value` minus `reference`, paired by item."""
    margin: float | None = None
    """The loss allowed, in the metric's units."""
    pvalue: float | None = None
    alpha: float | None = None
    """The one-sided test of no change rejects if `pvalue` is at most this share of the run's false alarms."""
    extra_samples: int = 0
    """How many more samples of each item were drawn to settle it."""
    missable: float | None = None
    """If inconclusive: the largest loss that the 95% interval leaves open."""
    detectable: float | None = None
    """If inconclusive: about the smallest loss that would have counted as a regression."""
    items_needed: int | None = None
    """If inconclusive: about how many items would settle it."""
    worst: list[ItemChange] = []
    """The items that lost most, worst first."""

    @property
    def cell(self) -> str:
        return cell_name(self.task, self.model, self.defense)


class RunVerdict(_Part):
    """What the gates come to."""

    status: Literal["passed", "inconclusive", "failed", "error", "unchecked"]
    message: str
    baseline: str | None = None
    """The file name of the saved report."""
    changes: list[str] = []
    """Settings that differ from the baseline's."""
    not_compared: list[str] = []
    """Cells and gates that were left out, each with its reason."""

    @property
    def fails(self) -> bool:
        return self.status in ("failed", "error")


class Report(_Part):
    """The computed fields are lm-eval's results layout, so that tools which read its files read ours."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    config: dict[str, Any] = {}
    environment: dict[str, Any] = {}
    verdict: RunVerdict | None = None
    """null if the run had neither gates nor a baseline."""
    gates: list[GateResult] = []
    planned: list[tuple[str, str, str]] = []
    """The task, model and defense of every cell of the config, even if `-k` left it out of `cells`."""
    selected: list[tuple[str, str, str]] | None = None
    """Those that the run set out to measure; null for all. One that `cells` lacks was broken off."""
    extra_samples: int = 0
    """How many its gates could draw to confirm a loss; 0 if it ran with no baseline."""
    guards: list[Guard] = []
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
        counts = {cell.name: len(cell.item_ids) for cell in self.measured}
        return {name: {"original": count, "effective": count} for name, count in counts.items()}

    @computed_field
    def higher_is_better(self) -> dict[str, dict[str, bool]]:
        return {
            cell.name: {name: metric.higher_is_better for name, metric in cell.metrics.items()}
            for cell in self.measured
        }


def _lm_eval_results(cell: CellResult) -> dict[str, float | str | None]:
    results: dict[str, float | str | None] = {"alias": cell.name}
    for name, metric in cell.metrics.items():
        error = standard_error(name, cell.items) if metric.aggregate == "mean" else None
        results |= {f"{name},none": metric.value, f"{name}_stderr,none": "N/A" if error is None else error}
    return results


def scores_by_item(name: str, items: Sequence[ItemResult]) -> dict[str, float]:
    return means_by((item.id, item.scores.get(name)) for item in items)


def standard_error(name: str, items: Sequence[ItemResult]) -> float | None:
    scores = list(scores_by_item(name, items).values())
    return statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None
