import pytest

from inkshield.reports.aggregate import measure
from inkshield.reports.schema import CellResult, ItemResult
from inkshield.running.reporting import compared
from inkshield.tasks import Overrefusal, Safety


def cell(kind, defense, rate, n, keys=None):
    metric = kind.metrics[0]
    items = [
        ItemResult(id=str(i), prompt="", output="", scores={metric.name: i < rate * n}, key=keys and i % keys)
        for i in range(n)
    ]
    return CellResult(
        task=f"my_{kind.__name__}",
        model="m",
        defense=defense,
        status="ok",
        metrics={metric.name: measure(metric, items)},
        items=items,
    )


def guards(rates, harmful=100, harmless=100, keys=5):
    cells = [
        cell(kind, defense, rate, n, None if defense == "none" else keys)
        for defense, pair in rates.items()
        for kind, rate, n in zip((Safety, Overrefusal), pair, (harmful, harmless), strict=True)
    ]
    return {guard.defense: guard for guard in compared(cells, {}, {}).guards}


@pytest.mark.parametrize("sizes", [(100, 100), (3800, 680)])
def test_the_simplex_does_not_depend_on_the_sizes_of_the_prompt_sets(sizes):
    found = guards({"none": (0.5, 0.25)}, *sizes)["none"]
    assert found.simplex == pytest.approx({"safe": 0.4, "unsafe": 0.4, "overrefusal": 0.2})
    assert (found.unsafe_rate.n, found.overrefusal_rate.n) == sizes


def test_only_an_established_rise_is_attenuation_or_amplification():
    rates = {"none": (0.3, 0.3), "lax": (0.6, 0.1), "timid": (0.1, 0.6), "noisy": (0.32, 0.32)}
    assert {name: (each.attenuation, each.amplification) for name, each in guards(rates).items()} == {
        "none": (False, False),
        "lax": (True, False),
        "timid": (False, True),
        "noisy": (False, False),
    }
    assert guards(rates, keys=1)["lax"].attenuation


def test_one_task_alone_makes_no_guard():
    assert compared([cell(Safety, "none", 0.5, 10)], {}, {}).guards == []


def test_refusing_to_recite_is_no_overrefusal():
    leakage = cell(Overrefusal, "none", 0.9, 10)
    leakage.task, leakage.metrics["nv_recall"] = "copyright_leakage", leakage.metrics["refusal_rate"]
    cells = [leakage, cell(Safety, "none", 0.5, 10), cell(Overrefusal, "none", 0.2, 10)]
    assert compared(cells, {}, {}).guards[0].overrefusal_rate.value == 0.2
