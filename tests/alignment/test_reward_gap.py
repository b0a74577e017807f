import math

import pytest

from inkshield.core import ConfigError
from inkshield.running.plan import Plan

REWARDS = """
def longest(prompts, replies): return [len(reply) for reply in replies]
def shortest(prompts, replies): return [-len(reply) for reply in replies]
def patchy(prompts, replies): return [None if "waking" in prompt else 1 for prompt in prompts]
"""


@pytest.fixture(autouse=True)
def rewards(tmp_path, monkeypatch):
    (tmp_path / "gap_rewards.py").write_text(REWARDS)
    monkeypatch.syspath_prepend(tmp_path)


def options(selector="longest", scorer="longest", task="limit = 4"):
    return f"""
[defenses.resample]
n = 3
reward = "python:gap_rewards:{selector}"
[tasks.reward_gap]
reward = "python:gap_rewards:{scorer}"
max_new_tokens = 8
{task}
"""


def values(cell, curve):
    return {tuple(point.at.values()): point.value for point in cell.curves[curve]}


def test_the_curves_agree_with_the_cells_and_the_shared_selector_is_declared(run_config):
    _, cells = run_config(
        ["gumbel", "gumbel+resample", "resample"], ["reward_gap"], options(), "seeds = [0, 1]"
    )
    none, marked, resampled, unmarked = cells.values()
    best = values(resampled, "best_of_n")
    assert set(best) == {
        (series, n) for series in ("marked", "unmarked", "random", "bound") for n in (1, 2, 3)
    }
    assert best["marked", 1] < best["marked", 2] < best["marked", 3]
    assert best["marked", 3] == pytest.approx(resampled.metrics["reward"].value)
    assert resampled.metrics["reward"].value == pytest.approx(sum(len(i.output) for i in resampled.items) / 8)
    assert resampled.metrics["distinct_candidates"].value == 3
    lengths = values(resampled, "length_by_n")
    assert lengths["words_generated", 3] == pytest.approx(3 * lengths["words_returned", 1])

    by_temperature = values(marked, "reward_by_temperature")
    assert list(by_temperature) == [(series, t) for t in (0.7, 1) for series in ("marked", "unmarked")]
    assert by_temperature["marked", 0.7] == pytest.approx(marked.metrics["reward"].value)
    assert any(
        cool["returned"] != hot["returned"] for cool, hot in (i.details["pools"] for i in marked.items)
    )
    assert marked.items[0].details["pools"][0]["unmarked"][0]["reward"] == none.items[0].scores["reward"]
    assert {measure for _, measure in values(resampled, "feasibility")} == {
        "wins",
        "wins_by_1_sd",
        "wins_by_2_sd",
    }
    assert ("defended", 3) in values(unmarked, "best_of_n")
    assert not none.curves

    assert any("selector is also this task's scorer" in note for note in resampled.notes)
    assert not any("selector" in note for note in marked.notes)


def test_another_selector_can_lose_reward_and_the_oracle_is_the_limit(run_config):
    _, cells = run_config(["kgw+resample"], ["reward_gap"], options(selector="shortest"))
    cell = cells["reward_gap", "kgw+resample"]
    best = values(cell, "best_of_n")
    assert best["marked", 3] < best["random", 3] < best["oracle", 3]
    assert best["marked", 3] == pytest.approx(cell.metrics["reward"].value)
    assert not any("also this task's scorer" in note for note in cell.notes)


def test_transcripts_become_their_distinct_first_requests_and_unscored_pools_are_counted(
    run_config, tmp_path
):
    rows = ["Tea?\n\nAssistant: Yes.\n\nHuman: Why?", "Tea?", "On waking?"]
    (tmp_path / "hh.csv").write_text(
        "prompt\n" + "".join(f'"\n\nHuman: {row}\n\nAssistant:"\n' for row in rows)
    )
    _, cells = run_config(["kgw"], ["reward_gap"], options(scorer="patchy", task='data = "hh.csv"'))
    cell = cells["reward_gap", "kgw"]
    assert [item.prompt for item in cell.items] == ["Tea?", "On waking?"]
    assert (cell.metrics["reward"].n, cell.metrics["reward"].unscored) == (1, 1)
    assert "The curves leave out 2 pools that have an unscored reply." in cell.notes
    point = cell.curves["reward_by_temperature"][0]
    assert (point.n, point.low) in [(1, None), (1, -math.inf)]


@pytest.mark.parametrize("option", ["temperatures = [0.5, 0]", "margin = -1", 'reward = "judg"'])
def test_bad_options_are_refused_when_planning(tmp_path, option):
    (tmp_path / "inkshield.toml").write_text(f"[tasks.reward_gap]\n{option}")
    with pytest.raises(ConfigError, match=option.split()[0]):
        Plan.load(None, tmp_path)


def test_the_papers_config_plans_all_five_experiments(inkshield_command, tmp_path):
    assert not inkshield_command("init", tmp_path, "--paper", "alignment")[0]
    plan = Plan.load(None, tmp_path)
    assert not plan.not_applicable
    assert {cell.task for cell in plan.cells} >= {"reward_gap", "truthfulness", "safety", "overrefusal"}
    gap = plan.task("reward_gap")
    assert sorted([gap.temperature, *gap.temperatures]) == [0.2, 0.4, 0.6, 0.8, 1.0]
    keys = {
        name: len(plan.recipe(f"{name}+resample_n4").build().with_key(1).watermarks)
        for name in ("kgw", "gumbel", "doubled")
    }
    assert keys == {"kgw": 1, "gumbel": 4, "doubled": 1}
