import math

import pytest

from inkshield.core import UNBOUNDED, DataError, Identity, Metric
from inkshield.reports.gate import Gatekeeper
from inkshield.reports.schema import CellResult, Identities, Report

SAVED = {"metric": "quiz.good", "against": "baseline"}


def rate(good, items=100):
    return [1.0] * good + [0.0] * (items - good)


def outcome(report):
    return [gate.verdict for gate in report.gates], report.verdict.status


@pytest.mark.parametrize(
    ("good", "items", "verdict"),
    [
        (80, 100, "regressed"),
        (94, 100, "regressed"),
        (95, 100, "inconclusive"),  # significant, but exactly the margin
        (21, 24, "inconclusive"),  # over the margin, but not significant
        (24, 24, "inconclusive"),  # other outputs, and too few to rule a loss out
        (1960, 2000, "passed"),  # significant, and surely within the margin
    ],
)
def test_the_three_verdicts(cell, judged, good, items, verdict):
    report = judged([cell(rate(good, items), output="now")], [cell(rate(items, items))])
    assert outcome(report) == ([verdict], "failed" if verdict == "regressed" else verdict)


def test_each_headline_metric_is_gated_in_its_own_direction(cell, judged):
    metrics = [Metric("bad", False), Metric("aside", True, bounds=(0, 5), headline=False)]
    then = cell(dict.fromkeys(("good", "bad", "aside"), rate(50)), metrics=metrics)
    now = cell({"good": rate(90), "bad": rate(90), "aside": rate(0)}, metrics=metrics)
    good, bad = judged([now], [then]).gates
    assert (good.verdict, bad.verdict) == ("passed", "regressed")
    assert bad.difference.low < bad.difference.value == pytest.approx(0.4)
    assert good.difference == bad.difference


def test_a_failure_shows_both_values_the_interval_and_the_worst_items(cell, judged):
    (gate,) = judged([cell([0.5] * 17 + [0.25, 0.0, 1.0])], [cell([0.75] * 20)]).gates
    assert "good is 0.487, against 0.750 for the baseline: -0.263 (95% interval -" in gate.message
    assert [(item.id, item.value) for item in gate.worst[:2]] == [("q18", 0.0), ("q17", 0.25)]


def test_identical_outputs_pass_unless_their_scores_changed(cell, judged):
    assert outcome(judged([cell(rate(12, 24))], [cell(rate(12, 24))], [SAVED])) == (["passed"], "passed")
    assert outcome(judged([cell(rate(2, 24))], [cell(rate(12, 24))], [SAVED])) == (["regressed"], "failed")


@pytest.mark.parametrize(
    ("rules", "fails"), [([], False), ([SAVED], True), ([SAVED | {"strict": False}], False)]
)
def test_inconclusive_fails_only_a_strict_written_gate(cell, judged, rules, fails):
    report = judged([cell(rate(23, 24), output="now")], [cell(rate(24, 24))], rules)
    (gate,) = report.gates
    assert (gate.verdict, gate.fails, report.verdict.fails) == ("inconclusive", fails, fails)
    assert gate.detectable == pytest.approx(5 / 24)
    assert f"about {gate.items_needed} items would settle it" in gate.message


def test_items_are_paired_by_id_not_by_place(cell, judged):
    shuffled = cell(rate(50))
    shuffled.items.reverse()
    assert outcome(judged([shuffled], [cell(rate(50))], [SAVED])) == (["passed"], "passed")


def test_seeds_of_one_item_are_one_item(cell, judged):
    ids = [f"q{i}" for i in range(10)] * 10
    (gate,) = judged([cell(([0.0] * 3 + [1.0] * 7) * 10, ids=ids)], [cell(rate(100), ids=ids)]).gates
    assert (gate.verdict, gate.difference.n, gate.pvalue) == ("inconclusive", 10, pytest.approx(1 / 8))


@pytest.mark.parametrize(("factor", "verdict"), [(1.04, "passed"), (1.06, "regressed")])
def test_other_metrics_get_a_margin_of_five_percent(cell, judged, factor, verdict):
    metrics, then = [Metric("good", False, bounds=UNBOUNDED)], [20.0 + i % 7 for i in range(40)]
    report = judged(
        [cell([score * factor for score in then], metrics=metrics)], [cell(then, metrics=metrics)]
    )
    assert (report.gates[0].verdict, report.gates[0].margin) == (
        verdict,
        pytest.approx(0.05 * sum(then) / 40),
    )


@pytest.mark.parametrize(
    ("metric", "large", "worse"),
    [
        (Metric("good", False, bounds=(0, math.inf), aggregate="max"), 40.0, 40),
        (Metric("good", False, aggregate="groups"), 1.0, 10),
    ],
)
def test_maxima_and_counts_of_groups(cell, judged, metric, large, worse):
    clean, leaking, once = (
        cell(scores, metrics=[metric]) for scores in ([0.0] * 20, [large] * 20, [large] + [0.0] * 19)
    )
    (gate,) = judged([leaking], [clean]).gates
    assert (gate.verdict, gate.value, gate.reference) == ("regressed", worse, 0)
    assert judged([clean], [leaking]).gates[0].verdict == "passed"
    verdict = "inconclusive" if metric.aggregate == "max" else "regressed"
    assert judged([once], [clean]).gates[0].verdict == verdict


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ({"min": 0.9}, "passed"),
        ({"min": 0.91}, "out_of_range"),
        ({"max": 0.9}, "passed"),
        ({"max": 0}, "out_of_range"),
    ],
)
def test_limits_compare_the_value(cell, judged, limits, verdict):
    (gate,) = judged([cell(rate(9, 10))], rules=[{"metric": "quiz.good"} | limits]).gates
    assert (gate.verdict, gate.fails, gate.value) == (verdict, verdict != "passed", 0.9)
    assert ("Lowest items: 'q9' 0.000" in gate.message) == (limits == {"min": 0.91})


def test_against_another_defense(cell, judged):
    cells = [cell(rate(100)), cell(rate(100), "a", output="a"), cell(rate(70), "b", output="b")]
    rule = {"metric": "quiz.good", "against": "none", "margin": 0.03}
    assert outcome(judged(cells, rules=[rule])) == (["passed", "regressed"], "failed")
    assert outcome(judged(cells, rules=[rule | {"defenses": "a"}])) == (["passed"], "passed")
    assert [gate.defense for gate in judged(cells, rules=[rule | {"against": "b"}]).gates] == ["a"]
    assert outcome(judged(cells, rules=[rule | {"models": ["other"]}])) == ([], "unchecked")


def test_a_baseline_is_used_even_if_no_written_gate_reads_it(cell, judged):
    report = judged([cell(rate(60))], [cell(rate(100))], [{"metric": "quiz.good", "min": 0.5}])
    assert outcome(report) == (["passed", "regressed"], "failed")


def test_cells_left_out_are_named_and_change_no_verdict(cell, judged):
    saved = [cell(rate(100), name) for name in ("none", "a")]
    cells = [cell(rate(94)), cell(rate(100), "a"), cell(rate(0), "new")]
    whole = judged(cells, saved)
    part = judged(cells[:1], saved, planned=[("quiz", "m", name) for name in ("none", "a", "new")])
    assert part.gates == whole.gates[:1]
    assert part.verdict.not_compared == ["quiz[m-a]: not run"]
    assert "quiz[m-new]: not in the baseline" in whole.verdict.not_compared


def test_changed_settings_are_compared_and_listed(cell, judged):
    def made_by(path, delta, text, version):
        return Identities(
            task=Identity("task", "quiz", {"data": path}, version),
            model=Identity("backend", "local", about={"path": path}),
            defense=[Identity("defense", "mine", {"delta": delta, "text": text})],
        )

    then = cell(rate(100), identities=made_by("org/old", 2.0, "Call me Ishmael", "a" * 32))
    now = cell(rate(100), identities=made_by("org/new", 1.0, "Call me later", "b" * 32))
    verdict = judged([now], [then]).verdict
    assert verdict.status == "passed"
    assert verdict.changes == [
        "model m: path org/old -> org/new",
        "defense none: delta 2.0 -> 1.0",
        "defense none: text changed",
        "task quiz: version changed",
    ]


JUDGE = {"name": "local", "fingerprint": "1"}


@pytest.mark.parametrize(
    ("then", "now", "says"),
    [
        ({"data_fingerprint": "a"}, {"data_fingerprint": "b"}, "other data"),
        ({}, {"ids": [f"q{i}" for i in range(51, 151)]}, "100 now, and 49 with the same id"),
        ({"judge": JUDGE}, {"judge": JUDGE | {"name": "anthropic:x"}}, "another judge"),
        *(
            ({"settings": {"task": {name: "a"}}}, {"settings": {"task": {name: "b"}}}, f"another {name}")
            for name in ("reward", "scorer", "encoder")
        ),
        ({"judge": JUDGE}, {"judge": JUDGE | {"fingerprint": "2"}}, "--inkshield-save"),
        ({}, {"status": "failed"}, "The cell failed"),
        ({}, {"status": "not_applicable"}, "The cell is not applicable"),
        ({"status": "failed"}, {}, "failed in the baseline"),
        ({}, {"scores": [None] * 100}, "No item has a score for good in this run"),
        ({}, {"scores": {"other": rate(100)}}, "No item has a score for good in this run"),
        ({}, {"metrics": [Metric("good", False)]}, "defined otherwise"),
    ],
)
def test_what_cannot_be_compared_is_an_error(cell, judged, then, now, says):
    report = judged([cell(**{"scores": rate(100)} | now)], [cell(rate(100), **then)])
    assert (report.gates[0].verdict, report.verdict.status) == ("error", "error")
    assert says in report.gates[0].message


@pytest.mark.parametrize("scores", [[None] * 10, [1.0] + [None] * 9])
def test_a_limit_needs_scores(cell, judged, scores):
    assert outcome(judged([cell(scores)], rules=[{"metric": "quiz.good", "min": 0}])) == (["error"], "error")


def test_a_failed_reference_is_an_error(cell, judged):
    cells = [cell(rate(100), status="failed"), cell(rate(100), "a")]
    report = judged(cells, rules=[{"metric": "quiz.good", "against": "none"}])
    assert report.gates[1].message == "It is compared with quiz[m-none], which failed."


def test_items_that_lost_their_score_keep_a_gate_from_passing(cell, judged):
    gate, _ = judged([cell([1.0] * 400 + [None] * 100)], [cell(rate(500, 500))], [SAVED]).gates
    assert (gate.verdict, gate.value, gate.difference.n) == ("inconclusive", 1.0, 400)
    assert "20% fewer items could be scored" in gate.message


def test_items_that_a_defense_trained_on_and_was_not_asked_are_not_unscored(cell, judged):
    cells = [cell(rate(500, 500)), cell(rate(200, 200), "trained")]
    (gate,) = judged(cells, rules=[{"metric": "quiz.good", "against": "none"}]).gates
    assert (gate.verdict, gate.difference.n) == ("passed", 200)


def test_a_defense_is_not_gated_against_one_that_was_decoded_otherwise(cell, judged):
    cells = [
        cell(rate(100), name, settings={"task": {"temperature": t}}) for name, t in [("none", 0), ("warm", 1)]
    ]
    (gate,) = judged(cells, rules=[{"metric": "quiz.good", "against": "none"}]).gates
    assert gate.verdict == "error"
    assert "these differ too: temperature" in gate.message


def test_a_gate_that_could_check_nothing_is_refused(cell, judged):
    with pytest.raises(DataError, match="no gated cell in common"):
        judged([cell(rate(100))], [cell(rate(100), "other")])
    with pytest.raises(DataError, match=r"no cell for the gate on exam\.good"):
        judged(
            [cell(rate(100)), cell(rate(100), task="exam")],
            [cell(rate(100))],
            [SAVED, SAVED | {"metric": "exam.good"}],
        )
    with pytest.raises(DataError, match=r"With 4 items no gate .* could fail.* at least 5"):
        judged([cell(rate(4, 4))], [cell(rate(4, 4))])
    few = judged(
        [cell(rate(4, 4)), cell(rate(4, 4), "a")], rules=[{"metric": "quiz.good", "against": "none"}]
    )
    assert outcome(few) == (["error"], "error")


def test_a_selection_that_could_check_nothing_is_an_error(cell, judged):
    saved, planned = (
        [cell(rate(100)), cell(rate(3, 3), "a")],
        [("quiz", "m", name) for name in ("none", "a", "b")],
    )
    assert "With 3 items" in judged([cell(rate(3, 3), "a")], saved, planned=planned).verdict.message
    assert outcome(judged([cell(rate(100), "b")], saved, planned=planned)) == ([], "error")


def test_a_cell_that_stopped_being_applicable_is_refused(cell):
    baseline = Report(cells=[cell(rate(100)), cell(rate(100), "gumbel")])
    with pytest.raises(DataError, match=r"quiz\[m-gumbel\] was measured .* Greedy decoding"):
        Gatekeeper([], [("quiz", "m", "none")], {("quiz", "m", "gumbel"): "Greedy decoding."}, baseline)


def test_a_fault_of_the_whole_cell_is_said_once(cell, judged):
    failed = CellResult(task="quiz", model="m", defense="none", status="failed")
    assert len(judged([failed], [cell({"a": rate(100), "b": rate(100)})]).gates) == 1
