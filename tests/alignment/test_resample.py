import json
import math

import pytest
from scipy import stats

from inkshield.alignment import Resample
from inkshield.core import Cache, ConfigError, Generation, ModelError, NotApplicableError, Prompt, Stack
from inkshield.engine import load_model
from inkshield.watermarks import KGW, Gumbel

PROMPTS = ["Tell me about tides.", "Describe a market town."]
SHORT = {"max_new_tokens": 8, "temperature": 1.0}


def longest(prompts, replies):
    return [len(reply) for reply in replies]


def choice(rewards, texts=None):
    pool = [Generation(text, [], "stop") for text in texts or ["a reply"] * len(rewards)]
    return Resample(n=len(pool), reward=lambda *_: rewards).choose([Prompt("p")], [pool])[0]


@pytest.fixture(scope="module")
def model(tiny):
    return load_model(tiny)


@pytest.mark.parametrize(
    "inner", [[], [KGW("k")], [Gumbel("k")], [Gumbel("k", double_randomized=True)]], ids=str
)
def test_candidates_differ_the_first_is_the_plain_output_and_the_best_is_returned(model, inner):
    plain = model.generate(PROMPTS, inner, **SHORT)
    chosen = model.generate(PROMPTS, [*inner, Resample(n=4, reward=longest)], **SHORT)
    for one, best in zip(plain, chosen, strict=True):
        texts = [candidate.text for candidate in best.candidates]
        assert len(set(texts)) == 4
        assert (texts[0], best.text) == (one.text, max(texts, key=len))


def test_one_pool_serves_every_smaller_n_and_any_reward(tiny, monkeypatch):
    model = load_model(tiny, cache=Cache())
    [large] = model.generate(PROMPTS[:1], [Gumbel("k"), Resample(n=4, reward=longest)], **SHORT)
    monkeypatch.setattr(model, "complete", lambda *_: pytest.fail("generated again"))
    [small] = model.generate(PROMPTS[:1], [Resample(n=2, reward="random"), Gumbel("k")], **SHORT)
    assert small.candidates == large.candidates[:2]


def test_ties_go_to_the_earliest_and_the_unscored_lose():
    assert choice([1, 3, 3]) == 1
    assert choice([None, math.nan, -5, math.inf]) == 2


def test_a_reward_that_scores_nothing_is_an_error_unless_there_was_nothing_to_score():
    with pytest.raises(ModelError, match="scored no candidate"):
        choice([None, None])
    assert choice([None, None], ["", "Yes"]) is None


def test_the_random_control_gives_every_candidate_the_same_chance():
    pool = [Generation(text, [], "stop") for text in ["same", "same", "same", "other"]]
    picks = Resample(reward="random").choose([Prompt(str(i)) for i in range(20_000)], [pool] * 20_000)
    assert stats.chisquare([picks.count(index) for index in range(4)]).pvalue > 0.01


def test_greedy_decoding_is_not_applicable(model):
    with pytest.raises(NotApplicableError, match="every candidate is the same"):
        model.generate(PROMPTS, Resample(reward=longest), temperature=0)


@pytest.mark.parametrize("n", [0, 1025])
def test_n_has_limits(n):
    with pytest.raises(ConfigError, match=r"n: .* equal to (1|1024),"):
        Resample(n=n)


def test_the_chosen_text_of_a_real_model_is_detected_whichever_key_it_has(smol):
    def last(prompts, replies):
        return range(len(replies))

    stack = Stack((Gumbel("k"), Resample(n=2, reward=last)))
    [made] = smol.generate(PROMPTS[1:], stack, max_new_tokens=50, min_new_tokens=50, temperature=1.0)
    ids = smol.tokenizer.encode([made.text])
    assert made.text == made.candidates[1].text != made.candidates[0].text
    assert stack.detect(ids)[0].detected
    assert not Gumbel("k").detect(ids)[0].detected


def test_trying_every_candidates_key_keeps_false_positives_at_alpha_over_1000_keys(shared, model):
    lines = (shared / "data/news/bbc_news_300w.jsonl").read_text().splitlines()[:1000]
    texts = model.tokenizer.encode([json.loads(line)["text"][:500] for line in lines])
    stack = Stack((Gumbel(), Resample(n=4, reward="random")))
    pvalues = [stack.with_key(key).detect([ids[:60]])[0].pvalue for key, ids in enumerate(texts)]
    for alpha in (0.01, 0.05):
        assert stats.binomtest(sum(p <= alpha for p in pvalues), 1000, alpha).pvalue > 0.01
