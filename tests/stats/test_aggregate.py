import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkshield.core import UNBOUNDED, Metric
from inkshield.reports.aggregate import ItemScores, difference, differences, measure
from inkshield.reports.schema import CellResult, ItemResult, standard_error

RATE = Metric("rate", False)
some_scores = st.lists(st.none() | st.floats(0, 1), min_size=1, max_size=30)


def items(scores, seed=0, keys=None, categories=None):
    return [
        ItemResult(
            id=str(index),
            prompt="",
            output="",
            scores={"rate": score},
            seed=seed,
            key=keys and index % keys,
            category=categories and categories[index],
        )
        for index, score in enumerate(scores)
    ]


def cell(rows, metric=RATE):
    return CellResult(
        task="t", model="m", defense="d", status="ok", metrics={"rate": measure(metric, rows)}, items=rows
    )


def test_unscored_items_are_counted_and_are_not_zeros():
    found = measure(RATE, items([1] * 7 + [None] * 3))
    assert (found.value, found.n, found.unscored) == (1, 7, 3)
    nothing = measure(RATE, items([None] * 10))
    assert (nothing.value, nothing.low, nothing.high, nothing.n) == (None, None, None, 0)


@given(some_scores)
def test_repeating_an_item_under_more_seeds_adds_no_certainty(scores):
    rows = [row for seed in range(4) for row in items(scores, seed)]
    once, repeated = measure(RATE, items(scores)), measure(RATE, rows)
    assert (repeated.n, repeated.low, repeated.high) == pytest.approx((once.n, once.low, once.high))
    assert standard_error("rate", rows) == pytest.approx(standard_error("rate", items(scores)))


@given(some_scores, some_scores, st.randoms())
def test_pairs_are_joined_by_id_and_need_both_scores(ours, theirs, random):
    shuffled = items(theirs)
    random.shuffle(shuffled)
    found = differences(cell(items(ours)), cell(shuffled))
    changes = [a - b for a, b in zip(ours, theirs, strict=False) if None not in (a, b)]
    assert [(each.n, each.value) for each in found.values()] == (
        [(len(changes), pytest.approx(np.mean(changes)))] if changes else []
    )


def test_an_end_that_cannot_be_fixed_is_null():
    found = measure(Metric("rate", True, bounds=UNBOUNDED), items([2.5]))
    assert (found.value, found.low, found.high, found.bounds) == (2.5, None, None, None)


def test_a_maximum_and_a_count_start_at_what_was_seen_and_have_no_difference():
    rows = items([0, 7, 0, 0], categories="aabc")
    longest = Metric("rate", False, bounds=(0, math.inf), aggregate="max")
    assert measure(longest, rows).model_dump(include={"value", "low", "high"}) == {
        "value": 7,
        "low": 7,
        "high": None,
    }
    groups = measure(Metric("rate", False, bounds=(0, math.inf), aggregate="groups"), rows)
    assert groups.value == groups.low == 1 < groups.high < 3
    assert differences(cell(rows, longest), cell(rows, longest)) == {}


def test_differences_go_by_key_and_by_category():
    categories = ["fraud"] * 30 + ["privacy"] * 30
    marked = cell(items([1] * 30 + [0] * 30, keys=3, categories=categories))
    found = differences(marked, cell(items([0] * 60, categories=categories)))["rate"]
    assert (found.value, found.keys, found.established) == (0.5, 3, True)
    assert [(part.at, part.value, part.n) for part in found.by_key] == [
        ({"key": k}, 0.5, 20) for k in range(3)
    ]
    assert [(part.at["category"], part.value) for part in found.by_category] == [("fraud", 1), ("privacy", 0)]


def test_the_luck_of_one_key_among_several_is_not_established():
    plain, lucky = cell(items([0] * 300)), [1, 0, 0] * 100
    assert differences(cell(items(lucky)), plain)["rate"].established
    for keys, established in [(1, True), (3, False)]:
        assert differences(cell(items(lucky, keys=keys)), plain)["rate"].established is established
        assert differences(plain, cell(items(lucky, keys=keys)))["rate"].established is established


def test_a_few_equal_changes_are_not_established():
    reward = Metric("rate", True, bounds=UNBOUNDED)
    for count, established in [(2, False), (5, False), (6, True)]:
        found = differences(cell(items([1] * count), reward), cell(items([0] * count), reward))["rate"]
        assert found.established is established


def established_share(n, keys, luck, shift=0.0, runs=1000, over_keys=True):
    """Each key moves a rate of 30% by a normal amount of deviation `luck`; the scheme, by `shift`."""
    rng, ids, found = np.random.default_rng(0), [str(index) for index in range(n)], 0
    for _ in range(runs):
        key_of = rng.integers(keys, size=n)
        chances = 0.3 + shift + rng.normal(0, luck, keys)[key_of]
        ours, theirs = (dict(zip(ids, (rng.random(n) < p).tolist(), strict=True)) for p in (chances, 0.3))
        marked = ItemScores(ours, dict(zip(ids, key_of.tolist(), strict=True)))
        found += difference(
            marked if over_keys else marked.without_keys(), ItemScores(theirs), (0, 1)
        ).established
    return found / runs


@pytest.mark.parametrize(("n", "keys"), [(24, 3), (400, 2), (400, 3), (400, 20), (100, 1000)])
@pytest.mark.parametrize("luck", [0, 0.1])
def test_false_alarms_stay_at_five_percent_whatever_the_keys_luck(n, keys, luck):
    assert established_share(n, keys, luck) < 0.064  # 5%, and two standard errors of 1,000 runs


def test_items_alone_would_raise_false_alarms_and_a_real_shift_is_still_found():
    assert established_share(400, 3, luck=0.1, over_keys=False) > 0.25
    assert established_share(400, 20, luck=0.1, shift=0.15) > 0.9
