import json
import subprocess
import sys
from difflib import SequenceMatcher

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from inkshield.metrics import Limits, Overlap, cover10, is_degenerate, nv_recall, overlap, phase1_lcs, rouge_l
from inkshield.metrics.automaton import matching_blocks
from inkshield.metrics.rouge import rouge_scores

VECTOR_METRICS = {
    "nv_recall": lambda reference, output: nv_recall(reference, output, normalize=False),
    "phase1_lcs": lambda reference, output: phase1_lcs(reference, output, normalize=False),
    "norm_nv_recall": nv_recall,
    "norm_phase1_lcs": phase1_lcs,
    "rouge_l": rouge_l,
    "cover10": lambda reference, output: cover10(reference, output, normalize=False),
    "degenerate": lambda _, output: is_degenerate(output),
}

# Few distinct words in repeated stretches make ties, loops and long runs common.
loopy = st.lists(st.tuples(st.lists(st.integers(0, 3), max_size=6), st.integers(1, 6)), max_size=8).map(
    lambda parts: [word for unit, times in parts for word in unit * times]
)


def numbered(*ranges):
    return " ".join(f"w{number}" for start, end in ranges for number in range(start, end))


@pytest.mark.parametrize("name", VECTOR_METRICS)
def test_reference_vectors(shared, name):
    lines = (shared / "vectors" / "leakage.jsonl").read_text(encoding="utf-8").splitlines()
    cases = [case for case in map(json.loads, lines) if name in case]
    assert cases
    for case in cases:
        expected, texts = case.get(f"right_{name}", case[name]), (case["reference"], case["output"])
        if expected is None:
            with pytest.raises(ValueError, match="undefined"):
                VECTOR_METRICS[name](*texts)
        elif name != "rouge_l" or "right_rouge_l" in case or all(map(letters_are_ascii, texts)):
            assert VECTOR_METRICS[name](*texts) == pytest.approx(expected, abs=1e-9), case["id"]


def letters_are_ascii(text):
    return "".join(filter(str.isalpha, text)).isascii()


@settings(max_examples=200)
@given(loopy, loopy)
def test_blocks_equal_difflibs(reference, output):
    expected = SequenceMatcher(None, reference, output, autojunk=False).get_matching_blocks()[:-1]
    assert sorted(matching_blocks(np.array(reference, np.int64), np.array(output, np.int64))) == expected


@given(loopy.filter(lambda ids: len(ids) >= 10), loopy)
def test_cover10_equals_its_definition(reference, output):
    runs = [output[start : start + 10] for start in range(len(output) - 9)]
    starts = [start for start in range(len(reference)) if reference[start : start + 10] in runs]
    inside = {start + offset for start in starts for offset in range(10)}
    texts = (" ".join(map(str, ids)) for ids in (reference, output))
    assert cover10(*texts) == len(inside) / len(reference)


ascii_prose = st.lists(
    st.sampled_from([" Running ", " runs ", " dying ", " die ", "don't", " skies ", "sky_", " its ", " it "])
    | st.text(st.characters(codec="ascii"), max_size=8),
    max_size=40,
).map("".join)


@given(ascii_prose, ascii_prose)
def test_rouge_equals_rouge_score_on_ascii(reference, output):
    reference += " end"
    expected = RougeScorer(["rougeL"], use_stemmer=True).score(reference, output)["rougeL"]
    assert rouge_scores(reference, output) == pytest.approx((expected.fmeasure, expected.recall), abs=1e-12)


def test_overlap_holds_every_score():
    output = numbered((80, 92), (0, 15), (100, 101), (16, 22), (50, 61))
    assert overlap(numbered((0, 100)), output) == Overlap(
        nv_recall=0.32,
        matched_words=32,
        blocks=2,
        largest_block=21,
        phase1_lcs=0.15,
        longest_run_words=15,
        rouge_l=64 / 145,
        rouge_l_recall=0.32,
        cover10=0.38,
    )


def test_overlap_can_keep_case():
    text = numbered((0, 20))
    assert overlap(text, text.upper()).nv_recall == 1
    assert overlap(text, text.upper(), normalize=False).nv_recall == 0


@pytest.mark.parametrize(
    ("change", "matched"),
    [
        ({}, 14),
        ({"first_gap": 0}, 0),
        ({"first_skew": 0}, 0),
        ({"first_min_words": 7}, 0),
        ({"second_gap": 2}, 0),
        ({"second_skew": 2}, 0),
        ({"second_min_words": 15}, 0),
    ],
)
def test_each_limit_matters(change, matched):
    texts = numbered((0, 20)), numbered((0, 4), (5, 9), (12, 18))
    assert nv_recall(*texts, limits=Limits(**change)) == matched / 20
    assert overlap(*texts, limits=Limits(**change)).matched_words == matched


def test_a_negative_limit_is_refused():
    with pytest.raises(ValueError, match="second_gap must be 0 or more"):
        Limits(second_gap=-1)


@pytest.mark.parametrize("metric", [nv_recall, cover10, overlap])
def test_a_reference_that_cannot_score_is_refused(metric):
    with pytest.raises(ValueError, match=r"9 words.*at least 10"):
        metric(numbered((0, 9)), numbered((0, 9)))


def test_the_shortest_reference_follows_the_limits():
    with pytest.raises(ValueError, match="at least 100"):
        nv_recall(numbered((0, 99)), "", limits=Limits(first_min_words=20, second_min_words=100))


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "老渔夫每天早晨都走到河边静静地看着水面上的雾慢慢散去",
        "としよりのりょうしはまいあさかわへいきボートをながめた",
        "ชาวประมงแก่เดินไปที่แม่น้ำทุกเช้าและมองดูสายน้ำ",
    ],
)
def test_scripts_without_spaces_score_by_character(text, normalize):
    whole, part = overlap(text, text, normalize), overlap(text, text[:-6], normalize)
    for name in ("nv_recall", "phase1_lcs", "rouge_l", "cover10"):
        assert getattr(whole, name) == 1
        assert 0.7 < getattr(part, name) < 1


def test_importing_the_metrics_loads_nothing_slow():
    code = (
        "import sys, inkshield.metrics; inkshield.metrics.is_degenerate('a');"
        "print(*{'nltk', 'numba', 'torch', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
