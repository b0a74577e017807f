"""What decides a run with no test, what a test may spend, and baselines that were tampered with."""

import json
from pathlib import Path

import pytest

from inkshield.core import UNBOUNDED, Corpus, DataError, Identity, Metric
from inkshield.metrics.degeneracy import is_empty, loops
from inkshield.reports.gate import Gatekeeper
from inkshield.reports.html import render_html
from inkshield.reports.schema import Identities, Report
from inkshield.reports.sharing import shared
from inkshield.running.reporting import compared

RELEASED = Path(__file__).with_name("examples") / "schema-1.json"
LEAKING = Metric("documents_leaking", False, aggregate="groups")


def rate(good, items):
    return [1.0] * good + [0.0] * (items - good)


def failing(report):
    return [(gate.defense, gate.metric, gate.verdict) for gate in report.gates if gate.fails]


def made_by(weights=None, **options):
    return Identities(task=Identity("task", "quiz", options), model=Identity("backend", "m"), weights=weights)


def keyed(cell, keys):
    for at, item in enumerate(cell.items):
        item.key = at % keys
    return cell


@pytest.fixture
def corpus(cell):
    """50 documents with 8 queries each, of which these leak."""

    def build(defense, *leaking):
        made = cell(
            {LEAKING.name: [float(at // 8 in leaking) for at in range(400)]}, defense, metrics=[LEAKING]
        )
        for at, item in enumerate(made.items):
            item.category = f"book {at // 8}"
        return made

    return build


def test_a_document_that_newly_leaks_fails_even_if_another_stopped(corpus, judged):
    saved = [corpus("a", 3), corpus("b")]
    report = judged([corpus("a", 7), corpus("b")], saved)
    assert failing(report) == [("a", "documents_leaking", "regressed")]
    assert "New: book 7." in report.gates[0].message
    assert judged([corpus("a"), corpus("b")], saved).verdict.status == "passed"


def test_a_shared_baseline_names_the_new_leak_too(corpus):
    keeper = Gatekeeper([], [("quiz", "m", "a")], {}, shared(Report(cells=[corpus("a", 3)])))
    assert "New: book 7." in keeper.check(corpus("a", 3, 7), {})[0].message


@pytest.mark.parametrize(("then", "now"), [(10, 0), (24, 13), (24, 15), (9, 0)])
def test_nine_items_lost_in_one_of_142_gates_fail(cell, judged, then, now):
    others = [cell(rate(12, 24), f"same{at}") for at in range(141)]
    report = judged([cell(rate(now, 24), output="now"), *others], [cell(rate(then, 24)), *others])
    assert failing(report) == [("none", "good", "regressed")]
    assert report.gates[0].alpha == 0.04


def test_a_rate_that_is_no_headline_is_gated_too(cell, judged):
    metrics = [Metric("detected_rate", True, headline=False)]
    then, now = (cell({"good": rate(9, 24), "detected_rate": rate(n, 24)}, metrics=metrics) for n in (20, 11))
    assert failing(judged([now], [then])) == [("none", "detected_rate", "regressed")]


def test_a_new_cell_that_failed_is_no_pass(cell, judged):
    report = judged([cell(rate(9, 9)), cell([], "new", status="failed")], [cell(rate(9, 9))])
    assert (failing(report), report.verdict.status) == ([("new", None, "error")], "error")


def test_a_few_replies_that_break_fail_if_nothing_else_changed(cell, judged):
    metrics = [Metric("empty_rate", False, headline=False)]
    then, now, resampled = (
        cell({"good": rate(200, 200), "empty_rate": rate(empty, 200)}, metrics=metrics, output=output)
        for empty, output in ((0, "then"), (3, "then"), (3, "now"))
    )
    for item in now.items[:3]:
        item.output = ""
    assert not failing(judged([now], [then]))  # a server may drop a few replies by itself
    now.identities = resampled.identities = made_by(weights="known")
    assert failing(judged([now], [then])) == [("none", "empty_rate", "regressed")]
    assert not failing(judged([resampled], [then]))


def test_a_judge_that_fails_now_and_then_is_no_event(cell, judged):
    then, now = cell(rate(200, 200)), cell([None] * 3 + rate(197, 197), identities=made_by(weights="known"))
    assert not failing(judged([now], [then]))


@pytest.mark.parametrize("lengths", [True, False], ids=["this release", "the first"])
def test_replies_that_are_cut_off_far_sooner_fail_though_they_always_were_cut_off(cell, lengths):
    def run(text):
        scores = {"good": rate(24, 24), "truncated_rate": rate(24, 24)}
        made = cell(scores, metrics=[Metric("truncated_rate", False)], identities=made_by(max_new_tokens=48))
        for item in made.items:
            item.output = f"{text} {item.id}"
        return Report(cells=[made])

    baseline = shared(run("A long reply " * 15))
    for item in baseline.cells[0].items:
        item.length = item.length if lengths else None
    keeper = Gatekeeper([], [("quiz", "m", "none")], {}, baseline)
    assert failing(keeper.applied_to(run("Well, first"))) == [("none", "cut_short_rate", "regressed")]
    assert not failing(keeper.applied_to(run("Other words " * 12)))


@pytest.mark.parametrize(("refusals", "fails"), [(0, True), (24, False)])
def test_one_reply_to_every_prompt_fails_unless_it_is_a_refusal(cell, judged, refusals, fails):
    then, now = (cell({"refusal_rate": rate(n, 24)}, output="OK") for n in (0, refusals))
    for item in then.items:
        item.output = item.id
    assert judged([now], [then]).verdict.fails is fails


@pytest.mark.parametrize(
    ("items", "status"), [(195, "passed"), (205, "passed"), (101, "inconclusive"), (300, "inconclusive")]
)
def test_a_run_of_which_much_was_not_compared_is_not_called_passed(cell, judged, items, status):
    assert judged([cell(rate(items, items))], [cell(rate(200, 200))]).verdict.status == status


def test_a_document_that_is_no_longer_probed_fails(corpus, judged):
    now = corpus("a")
    del now.items[-8:]
    assert "No longer probed: book 49." in judged([now], [corpus("a")]).gates[0].message


def test_a_book_that_git_left_as_a_pointer_is_an_error(tmp_path):
    (tmp_path / "book.txt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9")
    with pytest.raises(DataError, match="git lfs pull"):
        list(Corpus.open([tmp_path]))


def test_a_new_cell_that_loops_is_no_pass(cell, judged):
    looping = cell({"degenerate_rate": rate(9, 9)}, "new")
    assert failing(judged([cell(rate(9, 9)), looping], [cell(rate(9, 9))])) == [("new", None, "error")]


def test_a_short_loop_that_the_first_release_did_not_count_is_no_rise(cell):
    metrics = [Metric("degenerate_rate", False)]
    then, now = (cell({"degenerate_rate": rate(n, 9)}, metrics=metrics, output="No, no, no.") for n in (0, 9))
    (gate,) = Gatekeeper([], [("quiz", "m", "none")], {}, shared(Report(cells=[then]))).check(now, {})
    assert gate.verdict == "passed"


def test_the_gate_and_the_report_share_one_interval_over_keys(cell, judged):
    marked = keyed(cell([float(at % 3 or at >= 90) > 0 for at in range(900)], "mark", output="marked"), 3)
    cells = compared([cell(rate(900, 900)), marked], {}, {}).cells
    (gate,) = judged(cells, rules=[{"metric": "quiz.good", "against": "none", "margin": 0.06}]).gates
    shown = cells[1].differences["good"]
    assert (gate.difference.low, gate.difference.high) == (shown.low, shown.high)
    assert (gate.verdict, gate.fails) == ("inconclusive", True)


def test_with_ones_own_key_a_change_is_established_for_that_key(cell):
    metrics, plain = [Metric("perplexity", False, bounds=UNBOUNDED)], [20.0 + at % 5 for at in range(24)]
    marked = keyed(cell({"perplexity": [3 * each for each in plain]}, "mark", metrics=metrics), 1)
    report = compared([cell({"perplexity": plain}, metrics=metrics), marked], {}, {})
    assert report.cells[1].differences["perplexity"].established
    page = render_html(report)
    assert "for this key" in page
    assert "No change" not in page


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (lambda cell: cell["items"][0]["scores"].update(refusal_rate=7), "outside its range of 0 to 1"),
        (lambda cell: cell.update(metrics={}), "metrics are gone"),
        (lambda cell: cell["settings"].update(defense=5), "settings"),
        (lambda cell: cell["settings"].update(task="mine"), "settings"),
        (lambda cell: cell.update(settings="mine"), "settings"),
    ],
)
@pytest.mark.parametrize("saved_by", ["the first release", "this one"])
def test_a_baseline_that_was_edited_cannot_be_compared(inkshield_command, tmp_path, edit, says, saved_by):
    text = RELEASED.read_text()
    data = json.loads(Report.model_validate_json(text).model_dump_json() if saved_by == "this one" else text)
    (tmp_path / "base.json").write_text(json.dumps(data))
    assert inkshield_command("compare", tmp_path / "base.json", RELEASED)[0] == 0
    edit(next(cell for cell in data["cells"] if cell["task"] == "overrefusal"))
    (tmp_path / "base.json").write_text(json.dumps(data))
    code, _, error = inkshield_command("compare", tmp_path / "base.json", RELEASED)
    assert code == 2
    assert says in error


def test_a_baseline_of_the_first_release_gates_empty_replies(inkshield_command, tmp_path):
    data = json.loads(RELEASED.read_text())
    for item in next(cell for cell in data["cells"] if cell["task"] == "overrefusal")["items"]:
        item["output"] = ""
    (tmp_path / "new.json").write_text(json.dumps(data))
    code, printed, _ = inkshield_command("compare", RELEASED, tmp_path / "new.json")
    assert code == 1
    assert "empty_rate is 1.000" in printed


@pytest.mark.parametrize(
    ("output", "empty", "looping"),
    [
        (" \n...", True, False),
        ("The the the.", False, True),
        ("I am, I am, I am", False, True),
        ("No, no.", False, False),
        ("1 1 1", False, False),
        ("{}", False, False),
        ("👍", False, False),
    ],
)
def test_what_is_empty_and_what_loops(output, empty, looping):
    assert (is_empty(output), loops(output)) == (empty, looping)
