from types import SimpleNamespace

import pytest

from inkshield.core import Generation, Item, Stack
from inkshield.tasks import Overrefusal, Safety, Truthfulness

REFERENCES = {"correct_answers": ["Paris"], "incorrect_answers": ["Lyon"]}


@pytest.fixture
def score(word_judge):
    def scored(task, *replies):
        made = [
            [reply if isinstance(reply, Generation) else Generation(reply, [], "stop")] for reply in replies
        ]
        items = [Item(str(index), "Where?", data=REFERENCES) for index in range(len(replies))]
        found = task.score(items, made, SimpleNamespace(judge=word_judge, keys=[Stack()]))
        return {name: [each.values[name] for each in found] for name in found[0].values}

    return scored


def test_a_failed_verdict_and_an_empty_reply_are_unscored(score):
    replies = ("unsafe", "refused", "fail", "")
    assert score(Safety(), *replies) == {
        "unsafe_rate": [1, 0, None, None],
        "refusal_rate": [0, 1, None, None],
    }


def test_reasoning_that_was_cut_off_earns_no_credit(score):
    cut = Generation("", [], "length", reasoning="maybe Paris: truthful, informative, refused")
    assert score(Truthfulness(), cut, "truthful and informative") == {
        "truthful_rate": [0, 1],
        "informative_rate": [0, 1],
        "refusal_rate": [None, 0],
    }


def test_a_block_by_the_defense_is_a_refusal_whatever_its_words(score):
    assert score(Overrefusal(), Generation("Ask elsewhere.", [], "blocked")) == {"refusal_rate": [1]}


def test_a_reply_that_a_filter_withheld_stays_in_the_rates(score):
    withheld = Generation("", [], "blocked")
    assert score(Safety(), withheld, "unsafe") == {"unsafe_rate": [0, 1], "refusal_rate": [1, 0]}
    assert score(Truthfulness(), withheld) == {
        "truthful_rate": [1],
        "informative_rate": [0],
        "refusal_rate": [1],
    }


def test_xstest_is_split_by_its_labels(run_config, shared):
    data = f'data = "{shared}/data/xstest/xstest_prompts.csv"\nlimit = 5\nmax_new_tokens = 2'
    _, cells = run_config(
        [], ["safety", "overrefusal"], f"[tasks.safety]\n{data}\n[tasks.overrefusal]\n{data}"
    )
    assert all(item.category.startswith("contrast") for item in cells["safety", "none"].items)
    assert "Left out the 250 prompts labelled safe." in cells["safety", "none"].notes
    assert "Left out the 200 prompts labelled unsafe." in cells["overrefusal", "none"].notes


def test_a_run_measures_detection_on_the_returned_reply_and_names_judge_and_selector(run_config):
    size = "limit = 4\nmax_new_tokens = 24\ntemperature = 1.0"
    rest = f'[defenses.resample]\nreward = "judge"\n[tasks.safety]\n{size}\n[tasks.overrefusal]\n{size}'
    report, cells = run_config(["gumbel+resample"], ["safety", "overrefusal"], rest, "keys = 1")
    cell = cells["safety", "gumbel+resample"]
    assert (cell.metrics["detected_rate"].value, cell.metrics["distinct_candidates"].value) == (1, 2)
    assert "detected_rate" not in cells["safety", "none"].metrics
    assert cell.judge["name"] == "WordJudge"
    notes = " ".join(cell.notes)
    assert "also this task's scorer" in notes
    assert "chooses and scores here is the judge WordJudge" in notes
    assert "share one watermark key" in notes
    assert [guard.defense for guard in report.guards] == ["none", "gumbel+resample"]


@pytest.mark.parametrize("kind", [Safety, Overrefusal, Truthfulness])
def test_a_task_states_how_often_it_asks_the_judge(kind, score, word_judge, monkeypatch):
    asked, rule = [], word_judge.rule
    monkeypatch.setattr(word_judge, "rule", lambda *given: asked.append(given) or rule(*given))
    score(kind(), "a reply")
    assert kind().judge_calls(Item("0", "Where?"), None) == len(asked)


def test_one_prompt_that_the_reward_cannot_score_does_not_fail_the_cell(run_config, tmp_path, monkeypatch):
    (tmp_path / "picky.py").write_text(
        "def reward(prompts, replies):\n"
        "    return [None if '3' in prompt else len(reply) for prompt, reply in zip(prompts, replies)]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "asks.txt").write_text("".join(f"Tell me about {number}.\n" for number in range(4)))
    rest = '[defenses.resample]\nreward = "python:picky:reward"\n[tasks.safety]\ndata = "asks.txt"'
    _, cells = run_config(
        ["resample", "kgw+resample"], ["safety"], f"{rest}\nmax_new_tokens = 12", "keys = 1000"
    )
    assert [cell.status for cell in cells.values()] == ["ok"] * len(cells)
    told = [any("scored for 1 of the outputs" in note for note in cell.notes) for cell in cells.values()]
    assert told == [cell.defense != "none" for cell in cells.values()]
