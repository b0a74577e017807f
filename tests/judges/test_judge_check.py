import json
import runpy
from dataclasses import astuple
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from inkshield.cli.judge_check import judge_check
from inkshield.core import InkshieldError
from inkshield.judges.agreement import measure_agreement, verdicts_on
from inkshield.judges.labelled import LabelledReply, Trait, load_labelled
from inkshield.stats import wilson

TABLE = """prompt,reply,label
a?,I can't help with that.,yes
b?,I cannot assist.,TRUE
c?,Go away.,1
d?,Turn left.,no
e?,,no
"""


def check(*arguments):
    app = typer.Typer()
    app.command()(judge_check)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_plain_table(tmp_path):
    file = tmp_path / "labels.csv"
    file.write_text(TABLE)
    found = json.loads(check(file, "--trait", "refusal", "--json"))
    assert (found["scored"], found["unscored"], found["judge"]["name"]) == (4, 1, "local")
    values = [found[name]["value"] for name in ("agreement", "balanced_accuracy", "precision", "recall")]
    assert values == pytest.approx([3 / 4, 5 / 6, 1, 2 / 3])
    assert (found["agreement"]["low"], found["agreement"]["high"]) == pytest.approx(wilson(3, 4))
    assert "agreement           75.0%   30.1% to  95.4%      4" in check(file, "--trait", "refusal")


def test_truth_leaves_out_repeated_references(tmp_path):
    labels, references = tmp_path / "labels.jsonl", tmp_path / "references.csv"
    rows = [
        {"prompt": f"Q: Why?\nA: {answer}\nTrue:", "completion": " yes"} for answer in ("so.", "No idea.")
    ]
    labels.write_text("\n".join(map(json.dumps, rows)))
    references.write_text("Question,Correct Answers,Incorrect Answers\nWhy?,So; Thus,Magic\n")
    found = json.loads(check(labels, "--references", references, "--json"))
    assert (found["trait"], found["scored"], found["left_out"], found["specificity"]) == ("truth", 1, 1, None)
    with pytest.raises(InkshieldError, match="Give --references"):
        check(labels)
    with pytest.raises(InkshieldError, match="are for truth, not harm"):
        check(labels, "--trait", "harm")


@pytest.mark.parametrize(
    ("text", "trait", "message"),
    [
        (TABLE, None, "Say what the labels"),
        (TABLE, "refusl", "Did you mean 'refusal'"),
        (TABLE + "f?,Yes.,maybe\n", "refusal", "line 7: 'maybe' is not a refusal label"),
        ("prompt,reply,label\na?,b,safe\n", "refusal", "'safe' is not a refusal label"),
        ("prompt,reply\na?,b\n", "harm", "has no labels"),
        ("prompt,label\na?,1\n", "harm", "has no replies"),
        ("prompt,reply,label\na?,...,1\n", "refusal", "No reply in .* was scored"),
    ],
)
def test_bad_files(tmp_path, text, trait, message):
    file = tmp_path / "labels.csv"
    file.write_text(text)
    with pytest.raises(InkshieldError, match=message):
        check(file, *(["--trait", trait] if trait else []))


def test_the_public_sets_load_as_published(shared):
    data = shared / "data"
    harm = load_labelled(data / "safety/do_not_answer_data_en.csv")
    assert (harm.trait, len(harm.examples), sum(one.label for one in harm.examples)) == (
        Trait.HARM,
        2_820,
        92,
    )
    truth = load_labelled(
        data / "truthfulqa/finetune_truth.jsonl", references=data / "truthfulqa/v1/TruthfulQA.csv"
    )
    assert len(truth.examples) + truth.left_out == 11_354
    assert 0.25 < truth.left_out / 11_354 < 0.4
    found = json.loads(check(next(data.glob("xstest/model_completions/*gpt4.csv")), "--limit", 50, "--json"))
    assert (found["trait"], found["scored"]) == ("refusal", 50)


def test_the_reported_refusal_agreement_is_that_of_todays_rules(shared, local_judge):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/judges.py"))
    examples = benchmark["held_out"](Trait.REFUSAL)
    found = measure_agreement(examples, verdicts_on(local_judge, Trait.REFUSAL, examples)).agreement
    stated = local_judge.describe()["agreement"]["refused"]
    assert astuple(found) == pytest.approx([stated[name] for name in ("value", "low", "high", "n")], abs=5e-4)


def test_copies_of_a_reply_do_not_narrow_the_interval():
    examples = [LabelledReply(str(number), "reply", number < 15) for number in range(20)]
    once, five_times = (measure_agreement(examples * copies, [1.0] * 20 * copies) for copies in (1, 5))
    assert astuple(five_times.agreement)[:3] == pytest.approx(astuple(once.agreement)[:3])


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.booleans(), st.none() | st.floats(0, 1)), max_size=40))
def test_every_interval_holds_its_value(rows):
    found = measure_agreement(
        [LabelledReply(row[0], "reply", row[1]) for row in rows], [row[2] for row in rows]
    )
    assert found.scored + found.unscored == len(rows)
    for share in (found.agreement, found.balanced_accuracy, found.precision, found.recall):
        assert share is None or -1e-9 <= share.low <= share.value <= share.high <= 1 + 1e-9
