import numpy as np
import pytest

from inkshield.core import ConfigError
from inkshield.watermarks import KGW, Gumbel
from inkshield.watermarks.tests import likelihood, surprise


@pytest.fixture(scope="module")
def marked(smol):
    mark = Gumbel("secret")
    prompts = ["Tell me a story about a lighthouse.", "Describe an imaginary city."]
    made = smol.generate(prompts, mark, max_new_tokens=60, min_new_tokens=60, temperature=0.8)
    return mark, [each.token_ids for each in made]


def test_it_reads_through_insertions_that_leave_no_context_whole(smol, marked):
    mark, texts = marked
    noise = iter(np.random.default_rng(0).integers(1000, 49_000, 100).tolist())
    edited = [[t for at in range(0, 60, 4) for t in (*ids[at : at + 4], next(noise))] for ids in texts]
    assert not any(each.detected for each in mark.detect(edited, 0.01, "ars"))
    found = mark.detect(edited, 0.01, "likelihood", model=smol, temperature=0.8)
    assert all(each.detected for each in found)


def test_it_beats_the_model_free_tests_on_unedited_text(smol, marked):
    mark, texts = marked
    ours = mark.detect(texts, test="likelihood", model=smol, temperature=0.8)
    for test in "trgof", "ars":
        theirs = mark.detect(texts, test=test)
        assert sum(np.log(a.pvalue / b.pvalue) for a, b in zip(ours, theirs, strict=True)) < 0


@pytest.mark.parametrize("window", [0, 4])
def test_kgw_is_weighted_too(smol, window):
    mark = KGW("secret", window=window, delta=3)
    texts = [smol.generate(["Describe an imaginary city."], mark, max_new_tokens=40)[0].token_ids, [], [5]]
    found, other = (
        each.detect(texts, 1e-3, "likelihood", model=smol, temperature=0.7) for each in (mark, KGW(1))
    )
    assert [each.detected for each in (*found, other[0])] == [True, False, False, False]
    assert [each.too_short for each in found] == [False, True, True]


def test_pvalues_are_uniform_over_keys_on_edited_and_looping_text(smol, articles):
    ids = smol.tokenizer.encode(articles[:1])[0][:40]
    edited = [40_000 + at if at % 5 == 2 else token for at, token in enumerate(ids)]
    for read in likelihood.readings([edited, edited[:8] * 12], smol, 0.7, window=3, per_token=False):
        assert len(np.unique(read.grams, axis=0)) == len(read.grams) > read.n
        pivots = [Gumbel(key).uniforms(read.grams) for key in range(400)]
        gumbel = np.array([likelihood.pivot_test(each, read).pvalue for each in pivots])
        green = np.array([likelihood.green_test(each < 0.25, read, 0.25, 2.0).pvalue for each in pivots])
        assert (gumbel <= 0.1).mean() == pytest.approx(0.1, abs=0.045)
        assert max((gumbel <= 0.01).sum(), (green <= 0.01).sum()) <= 11
        assert (green <= 0.1).mean() < 0.145


def test_a_text_longer_than_the_context_is_read_in_pieces(small):
    ids = np.random.default_rng(0).integers(100, 40_000, 1000).tolist()
    whole, start = surprise.read_surprise(small, [ids, ids[:50]], 1.0)
    assert len(whole.log_chances) == 999
    assert whole.log_chances[:49] == pytest.approx(start.log_chances, abs=2e-3)
    ((_, logits),) = small.logits([ids[385:460]], [64])
    assert whole.log_chances[448] == pytest.approx(logits[0].log_softmax(-1)[ids[449]].item(), abs=2e-3)


def test_it_asks_for_what_it_needs():
    with pytest.raises(ConfigError, match="'model' has no default"):
        Gumbel(1).detect([[1, 2]], test="likelihood")
    with pytest.raises(ConfigError, match="Unknown option 'window'"):
        Gumbel(1).detect([[1, 2]], test="likelihood", window=3)
