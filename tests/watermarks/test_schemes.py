import math
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import special
from transformers import WatermarkDetector, WatermarkingConfig

from inkshield.core import ConfigError, Decoding, NotApplicableError, Prompt, Row, Step
from inkshield.watermarks import KGW, MCL, Gumbel, ProcessorWatermark, SynthID

FLAT = torch.zeros(400)


def first_token_shares(toy, logits, marks, **decoding):
    return np.bincount(np.ravel(toy(logits, marks, 1, **decoding)), minlength=len(logits)) / len(marks)


@pytest.mark.parametrize(
    "mark",
    [Gumbel(1), Gumbel(1, double_randomized=True), KGW(1), KGW(1, window=0), MCL(1), SynthID(1)],
    ids=repr,
)
def test_a_small_pvalue_means_marked_under_this_key(toy, mark):
    marked, other, plain = toy(FLAT, [mark, mark.with_key(2), None], 80)
    for test in set(mark.tests) - {"likelihood"}:
        found = mark.detect([marked, other, plain], alpha=1e-4, test=test)
        assert [each.detected for each in found] == [True, False, False], test


def test_gumbel_acts_after_temperature_and_top_k(toy):
    marks = [Gumbel(key) for key in range(5000)]
    shares = first_token_shares(toy, [2.0, 1.0, 0.0], marks, temperature=0.5, top_k=2)
    assert shares[0] == pytest.approx(special.expit(2), abs=0.015)
    assert shares[2] == 0


def test_the_second_draw_flattens_the_distribution(toy):
    marks = [Gumbel(key, double_randomized=True) for key in range(4000)]
    shares = first_token_shares(toy, torch.tensor([0.7, 0.2, 0.1]).log(), marks)
    assert shares == pytest.approx([0.659, 0.224, 0.117], abs=0.02)


def test_synthid_keeps_the_distribution_over_keys(toy):
    logits = torch.cat([torch.tensor([0.5, 0.2]), torch.full((1500,), 0.3 / 1500)]).log()
    shares = first_token_shares(toy, logits, [SynthID(key, depth=4, table_size=4096) for key in range(600)])
    assert shares[:2] == pytest.approx([0.5, 0.2], abs=0.06)


def test_gumbel_does_not_loop(toy):
    marks = [Gumbel(key, window=1) for key in range(500)]
    texts = toy(torch.tensor([0.45, 0.45, 0.1]).log(), marks, 200, stop=[2])
    assert np.mean([len(text) for text in texts]) == pytest.approx(10, abs=1.3)


def test_repeat_temperature_applies_to_repeats_only(toy):
    marks = [Gumbel(key, window=1, repeat_temperature=100.0) for key in range(30)]
    texts = np.array(toy([20.0, 0.0], marks, 20))
    assert not texts[:, 0].any()
    assert texts[:, 5:].mean() == pytest.approx(0.45, abs=0.1)


@pytest.mark.parametrize("mark", [Gumbel(1), SynthID(1)], ids=repr)
@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"top_k": 1}])
def test_a_sampler_refuses_greedy_decoding(small, mark, greedy):
    with pytest.raises(NotApplicableError, match="Greedy"):
        small.generate(["Hello"], mark, **greedy)


def test_candidates_get_keys_of_their_own():
    mark, doubled = Gumbel("secret"), Gumbel("secret", double_randomized=True)
    assert mark.for_candidate(0) is mark
    assert len({mark.for_candidate(index).key for index in range(4)}) == 4
    assert doubled.for_candidate(3) is doubled


@pytest.mark.parametrize("mark", [Gumbel(1), KGW(1), SynthID(1)], ids=repr)
def test_memory_is_linear_in_the_vocabulary(toy, mark):
    mark.detect(toy(FLAT, [mark], 10))
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        mark.detect(toy(torch.zeros(256_000), [mark], 10))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak + max(event.cpu_memory_usage for event in profile.events()) < 30e6


def test_kgw_raises_a_share_gamma_by_delta():
    step = Step(torch.zeros(1, 20_000), [Row(Prompt(""), Decoding(), 0, prompt_ids=[1, 2, 3, 4])], [])
    raised = KGW(1, gamma=0.4, delta=1.5).edit_logits(step)
    assert raised.unique().tolist() == [0, 1.5]
    assert (raised > 0).float().mean() == pytest.approx(0.4, abs=0.015)


def test_synthid_reads_what_transformers_writes(small):
    mark, network = SynthID("secret", depth=8), small.load_network()
    torch.manual_seed(0)
    (written,) = network.generate(
        torch.tensor([[5, 6, 7]]),
        max_new_tokens=30,
        do_sample=True,
        watermarking_config=mark.watermarking_config(),
    )[:, 3:]
    assert mark.detect([written.tolist()])[0].pvalue < 1e-6
    assert mark.with_key("other").detect([written.tolist()])[0].pvalue > 1e-3
    flips = mark.watermarking_config().construct_processor(0, "cpu").compute_g_values(written[None, :12])
    assert mark.evidence(written[:12].tolist()).scores.tolist() == flips[0].sum(-1).tolist()


def test_a_transformers_processor_becomes_a_watermark(small):
    class Theirs(ProcessorWatermark):
        def config(self, key):
            return WatermarkingConfig(bias=6.0, hashing_key=key % 2**31)

        def processor(self, key, vocab_size, device):
            return self.config(key).construct_processor(vocab_size, device)

        def pvalue(self, key, token_ids):
            detector = WatermarkDetector(small.network.config, "cpu", self.config(key))
            return detector(torch.tensor([token_ids]), return_dict=True).p_value[0]

    made = [small.generate(["Hi"], mark, max_new_tokens=30)[0].token_ids for mark in (Theirs("a"), None)]
    assert [each.detected for each in Theirs("a").detect([*made, []], 1e-4)] == [True, False, False]


def test_each_completion_has_its_own_processor_after_temperature(toy):
    seen = []

    class Counting(ProcessorWatermark):
        after_temperature = True

        def processor(self, key, vocab_size, device):
            tokens = iter(range(vocab_size))

            def process(ids, logits):
                seen.append(logits[0, 0].item())
                return logits.index_fill(1, torch.tensor([next(tokens)]), 1e4)

            return process

        def pvalue(self, key, token_ids):
            return 4.2

    mark = Counting(1)
    assert toy([1.0] * 4, [mark, mark], 3, temperature=0.5) == [[0, 1, 2]] * 2
    assert set(seen) == {2.0}
    with pytest.raises(ConfigError, match="z-score"):
        mark.detect([[1]])


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        (Gumbel, {"window": 0}),
        (Gumbel, {"repeat_temperature": 0}),
        (KGW, {"window": 10**6}),
        (KGW, {"gamma": 1}),
        (KGW, {"delta": math.nan}),
        (SynthID, {"depth": 0}),
    ],
)
def test_options_are_checked(scheme, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        scheme(1, **options)
