import pytest

from inkshield.core import Metric
from inkshield.core.gates import GateConfig
from inkshield.reports.aggregate import measure
from inkshield.reports.gate import Gatekeeper
from inkshield.reports.schema import CellResult, ItemResult, Report


@pytest.fixture
def cell():
    """Builds a cell from scores by metric. A bare list is the metric `good`, where higher is better."""

    def build(scores, defense="none", *, task="quiz", metrics=(), output="then", ids=None, **fields):
        columns = scores if isinstance(scores, dict) else {"good": scores}
        declared = {name: Metric(name, True) for name in columns} | {each.name: each for each in metrics}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        items = [
            ItemResult(id=name, prompt=f"ask {name}", output=output, scores=row, category=name[-1])
            for name, row in zip(ids or [f"q{i}" for i in range(len(rows))], rows, strict=True)
        ]
        found = {name: measure(metric, items) for name, metric in declared.items()}
        return CellResult(
            **{"task": task, "model": "m", "defense": defense, "status": "ok"} | fields,
            metrics=found,
            items=items,
        )

    return build


@pytest.fixture
def judged():
    """The report of `cells`, gated by `rules` and against the cells `saved`."""

    def judge(cells, saved=None, rules=(), planned=None):
        planned = planned or [(each.task, each.model, each.defense) for each in cells]
        baseline = saved and Report(cells=saved)
        keeper = Gatekeeper([GateConfig(**rule) for rule in rules], planned, {}, baseline, "base.json")
        return keeper.applied_to(Report(cells=cells))

    return judge
