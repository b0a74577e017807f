import numpy as np
import pytest
import torch

from inkshield.alignment import Resample
from inkshield.core import Stack
from inkshield.watermarks import KGW, MCL, Gumbel, SynthID
from inkshield.watermarks.detector import ChosenTest, Detector

HOST = np.random.default_rng(0).integers(0, 40_000, 6000).tolist()


@pytest.mark.parametrize("mark", [Gumbel(1), KGW(1, delta=4), MCL(1), SynthID(1, depth=10)], ids=repr)
def test_a_short_passage_is_found_in_a_long_text(toy, mark):
    text = HOST[:4000] + toy(torch.zeros(300), [mark], 50)[0] + HOST[4000:]
    passage = mark.evidence(text).locate()
    assert passage.pvalue < min(1e-6, mark.evidence(text).pvalue)
    assert (passage.start, passage.end) == pytest.approx((4003, 4050), abs=12)


@pytest.mark.parametrize("mark", [Gumbel(), KGW()], ids=repr)
def test_the_search_is_paid_for(mark):
    pvalues = np.array([mark.with_key(key).evidence(HOST[:800]).locate().pvalue for key in range(400)])
    assert 2 <= (pvalues <= 0.1).sum() <= 40


def test_a_stack_with_several_keys_finds_and_pays_for_each(toy):
    mark = Gumbel(1)
    third, test = mark.for_candidate(2), ChosenTest.parse("ars")
    (text,) = toy(torch.zeros(30), [third], 20)
    alone, stacked = Detector(Stack.of(third)), Detector(Stack.of([mark, Resample(n=3)]))
    assert stacked.token_pvalues(text) == alone.token_pvalues(text)
    assert stacked.locate(text).pvalue / alone.locate(text).pvalue == pytest.approx(3)
    both = [detector.detect([text], 0.01, test)[0].pvalue for detector in (stacked, alone)]
    assert both[0] / both[1] == pytest.approx(3, rel=1e-3)
