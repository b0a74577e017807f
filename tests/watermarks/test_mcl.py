import numpy as np
import pytest
import torch

from inkshield.core import ConfigError
from inkshield.watermarks import MCL


def test_partitions_match_the_reference(vectors):
    reference = vectors("mcl")
    for case in reference["partitions"]:
        for overlap, expected in case["membership"].items():
            mark = MCL(case["key"], case["num_states"], overlap=float(overlap))
            primary, members = mark.partition(reference["token_ids"])
            assert primary.tolist() == case["state"]
            assert [np.flatnonzero(row).tolist() for row in members] == [sorted(each) for each in expected]


def test_successors_match_the_reference(vectors):
    for case in vectors("mcl")["successors"]:
        states, allowed = case["num_states"], case["allowed"]
        topology = case["topology"] if case["topology"] in ("clockwork", "soft_cycle") else allowed
        if len(allowed[0]) < states:
            assert [np.flatnonzero(row).tolist() for row in MCL(1, states, topology).allowed] == allowed


def test_raw_scores_match_the_reference(vectors):
    for case in vectors("mcl")["sequences"]:
        for result in case["results"]:
            mark = MCL(case["key"], case["num_states"], result["topology"], result["overlap"])
            (found,) = mark.detect([case["ids"]])
            assert found.score == pytest.approx(result["score"], abs=1e-12), case["name"]
            assert result["overlap"] or mark.chance_rate == pytest.approx(result["expected_random"])


def test_seven_states_score_one_on_their_own_tokens(smol):
    mark = MCL("secret")
    (made,) = smol.generate(["Explain how tides work."], mark, max_new_tokens=24, temperature=0)
    (found,) = mark.detect([made.token_ids])
    assert (found.score, found.detected) == (1.0, True)


@pytest.mark.parametrize(
    "mark", [MCL(1, overlap=0.1), MCL(1, 5, "clockwork"), MCL(1, 4, [[1], [2, 3], [0], [0, 1]])], ids=repr
)
def test_writer_and_detector_agree(toy, mark):
    (text,) = toy(torch.zeros(2000), [mark], 60, prompt=[9], top_k=3)
    (found,) = mark.detect([[9, *text]])
    assert found.statistic == found.n > 3
    assert found.pvalue / mark.chance_rate**found.n == pytest.approx(1)
    assert (found.score == 1) == (mark.overlap == 0)


def test_the_chance_rate_allows_for_overlap():
    mark = MCL(1, overlap=0.1)
    (found,) = mark.detect([list(range(6000))])
    assert mark.chance_rate == pytest.approx(0.421, abs=5e-4)
    assert found.statistic / found.n == pytest.approx(0.421, abs=0.02)


def test_a_text_can_end_after_any_state(toy):
    logits = torch.zeros(100).index_fill(0, torch.tensor([50]), 5.0)
    assert toy(logits, [MCL(key) for key in range(30)], 9, stop=[50], temperature=0) == [[50]] * 30


@pytest.mark.parametrize(("alpha", "pairs"), [(1e-2, 4), (1e-3, 6), (1e-6, 12)])
def test_too_short_is_where_no_text_could_pass(alpha, pairs):
    found = MCL(1).detect([range(pairs), range(pairs + 1)], alpha)
    assert [each.too_short for each in found] == [True, False]


def test_overlap_is_in_whole_percent():
    seven, eight = (MCL(1, overlap=overlap).partition(range(300))[1].sum() for overlap in (0.07, 0.08))
    assert seven < eight


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 2}, "cannot be detected"),
        ({"states": 1}, "states: .* equal to 2"),
        ({"topology": "softcycle"}, "Did you mean 'soft_cycle'"),
        ({"topology": [[1], [0]]}, "needs 7 lists"),
        ({"states": 2, "topology": [[1], [2]]}, "from 0 to 1"),
        ({"states": 2, "topology": [[1], []]}, "at least one"),
        ({"overlap": 0.055}, "overlap"),
        ({"overlap": 10}, "overlap"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        MCL(1, **options)
