import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors
from transformers import TopKLogitsWarper, TopPLogitsWarper

from inkshield import Decoding, Defense, Prompt
from inkshield.core import ConfigError, ModelError, Request, Stack, Tokenizer, philox
from inkshield.core.hub import snapshot
from inkshield.engine import decode, graphs, load_model, sampling, slots
from inkshield.engine.pipeline import Round
from inkshield.watermarks import KGW, Gumbel

PROMPTS = [f"Tell me about the number {'very ' * n}{n}." for n in range(12)]


@pytest.fixture(scope="module")
def model(tiny):
    return load_model(tiny)


class Script(Defense):
    """Makes the model say, for each prompt, the given text and then end."""

    def __init__(self, model, replies):
        encode = model.tokenizer.encode
        self.ids = {tuple(encode([prompt])[0]): encode([reply])[0] for prompt, reply in replies.items()}

    def sample(self, step):
        scripts = [[*self.ids[tuple(row.prompt_ids)], step.stop_ids[0]] for row in step.rows]
        return torch.tensor([ids[len(row.token_ids)] for ids, row in zip(scripts, step.rows, strict=True)])


@dataclass
class Only(Defense):
    tokens: list

    def edit_logits(self, step):
        edited = torch.full_like(step.logits, -math.inf)
        edited[:, self.tokens] = step.logits[:, self.tokens]
        return edited


def say(model, replies, **options):
    return model.generate(list(replies), Script(model, replies), chat=False, **options)


def test_each_row_ends_where_it_would_alone(model):
    replies = {"a": "one END two", "b": "one two three four five six seven eight END nine", "c": "no stop"}
    outs = say(model, replies, stop=[" END"], max_new_tokens=20)
    assert [out.text for out in outs] == ["one", "one two three four five six seven eight", "no stop"]
    assert [len(out.token_ids) for out in outs] == [2, 9, 2]
    assert {out.finish_reason for out in outs} == {"stop"}


def test_a_stop_string_may_span_tokens_and_split_characters(model):
    assert say(model, {"a": "well then 終わり。and more"}, stop="終わり。")[0].text == "well then "


def test_a_stop_string_inside_reasoning_does_not_stop(model):
    (out,) = say(model, {"a": "<think>a\n\nb</think>\n\nParis\n\nQ: next"}, stop=["\n\n"])
    assert (out.text, out.reasoning) == ("Paris", "a\n\nb")
    assert model.tokenizer.decode(out.token_ids).strip() == "Paris"


def test_reasoning_that_the_template_opened(model):
    assert say(model, {"Q <think>\n": "hm</think>Paris"})[0].text == "Paris"


def test_cut_off_reasoning_is_no_answer(model, monkeypatch):
    monkeypatch.setattr(decode, "THINKING_TOKENS", 2)
    (out,) = say(model, {"a": "<think>maybe Paris or else some other city"}, max_new_tokens=6)
    assert (out.text, out.token_ids, out.finish_reason) == ("", [], "length")


def test_min_new_tokens_holds_back_the_end_token(model):
    class WantsToEnd(Defense):
        def edit_logits(self, step):
            return step.logits.index_add(
                1, torch.tensor(step.stop_ids), torch.full((len(step.rows), 1), 99.0)
            )

    outs = model.generate(PROMPTS[:2], WantsToEnd(), min_new_tokens=5, max_new_tokens=9)
    assert [(len(out.token_ids), out.finish_reason) for out in outs] == [(5, "stop")] * 2


def test_randomness_ignores_batch_order_and_company(model, monkeypatch):
    decoding, stacks = Decoding(max_new_tokens=10), [Stack(), Stack((Gumbel("k"),)), Stack((KGW("k"),))]
    orders = [(stack, Request(Prompt(text), decoding), (0, text)) for text in PROMPTS for stack in stacks]
    together = Round(model, orders).generations()
    assert len({out.text for out in together}) > 2 * len(PROMPTS)
    assert [Round(model, [order]).generations()[0] for order in orders[::5]] == together[::5]
    monkeypatch.setattr(model, "batch_size", 5)
    assert Round(model, orders[::-1]).generations() == together[::-1]


def test_seeds_and_repeats_give_fresh_samples(model):
    outs = [out.text for seed in (0, 1) for out in model.generate(["Hi", "Hi"], seed=seed, max_new_tokens=6)]
    assert len(set(outs)) == 4


def test_where_masks_leave_no_token_the_later_yields(model):
    (out,) = model.generate(["Hi"], [Only([100, 101]), Only([200])], max_new_tokens=5)
    assert set(out.token_ids) <= {100, 101}


def test_all_four_points(model):
    class Everything(Defense):
        def edit_prompts(self, prompts, model):
            return ["No." if "secret" in prompt.text else prompt for prompt in prompts]

        def candidates(self, inner):
            return [[Only([token])] for token in (100, 200, 300)]

        def choose(self, prompts, pools):
            return [1] * len(prompts)

    blocked, chosen = model.generate(["the secret", "Hi"], Everything(), max_new_tokens=2)
    assert (blocked.text, blocked.finish_reason) == ("No.", "blocked")
    assert chosen.token_ids == [200, 200]
    assert [candidate.token_ids[0] for candidate in chosen.candidates] == [100, 200, 300]


def test_a_guide_follows_the_same_rows(model, tiny, monkeypatch):
    twin = load_model(tiny)

    class FollowGuide(Defense):
        def guide(self):
            return twin

        def edit_logits(self, step):
            return step.guide_logits

    monkeypatch.setattr(model, "batch_size", 5)
    options = {"max_new_tokens": 12, "stop": ["e", "a"]}
    assert model.generate(PROMPTS, FollowGuide(), **options) == model.generate(PROMPTS, **options)


def test_the_batch_shrinks_when_memory_runs_out(model, monkeypatch):
    want, run = model.generate(PROMPTS, max_new_tokens=4), decode._run

    def cramped(models, jobs, width, *rest):
        if width > 3:
            raise torch.OutOfMemoryError
        run(models, jobs, width, *rest)

    monkeypatch.setattr(decode, "_run", cramped)
    assert model.generate(PROMPTS, max_new_tokens=4) == want


def test_a_reply_ends_with_the_context(model):
    (out,) = model.generate([" word" * 508], chat=False, max_new_tokens=50)
    assert (len(out.token_ids), out.finish_reason) == (4, "length")


def test_a_prompt_past_the_context_is_refused(model):
    with pytest.raises(ModelError, match="600 tokens does not fit the 512-token context") as refusal:
        model.generate(["Hi", " word" * 600], chat=False)
    assert "word word" not in str(refusal.value)  # it may be protected text


@pytest.mark.parametrize("bad", [{"temperature": -1}, {"top_p": 0}, {"max_new_tokens": 0}, {"stop": [""]}])
def test_bad_decoding_is_named(model, bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        model.generate(["Hi"], **bad)


def test_the_start_token_comes_once(small_tokenizer, tmp_path):
    small_tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<end> $A", special_tokens=[("<end>", 0)]
    )
    small_tokenizer.chat_template = "<end>{{ messages[0].content }}"
    small_tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    tokenizer = Tokenizer(snapshot(tmp_path))
    assert [tokenizer.prompt_ids(Prompt("hi", chat)).count(0) for chat in (True, False)] == [1, 1]
    assert 0 not in tokenizer.encode(["hi"])[0]


def test_plain_sampling_has_the_softmax_distribution():
    logits, draws = torch.tensor([2.0, 1.0, 0.0, -1.0, -math.inf]), 40_000
    seeds = philox.seeds(np.arange(draws), np.zeros((draws, 1)))
    counts = Counter(sampling.gumbel_max(logits.expand(draws, -1), seeds).tolist())
    assert [counts[token] / draws for token in range(5)] == pytest.approx(
        logits.softmax(0).tolist(), abs=0.008
    )


@given(st.integers(0, 2**32), st.integers(1, 3000), st.floats(0.1, 20))
def test_the_cpu_sampler_and_the_tensor_sampler_agree(seed, width, spread):
    logits = torch.randn(3, width, generator=torch.Generator().manual_seed(seed)) * spread
    seeds = philox.seeds(seed, [[1], [2], [3]])
    uniforms = sampling.uniforms_on_device(torch.from_numpy(seeds), math.ceil(width / 4))[:, :width]
    assert torch.equal(uniforms, sampling.uniforms(seeds, logits))
    assert torch.equal(
        sampling.gumbel_max(logits, seeds), (logits - (-uniforms.double().log()).log()).argmax(-1)
    )


@given(st.integers(0, 2**32), st.floats(0.3, 2), st.floats(0.05, 0.99), st.integers(0, 600))
def test_top_k_and_top_p_keep_the_tokens_that_transformers_keeps(seed, temperature, top_p, top_k):
    logits = torch.randn(2, 900, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) * 2
    want = TopKLogitsWarper(top_k)(None, logits / temperature) if top_k else logits / temperature
    found = sampling.temper(logits, Decoding(temperature=temperature, top_p=top_p, top_k=top_k))
    assert torch.equal(found, TopPLogitsWarper(top_p)(None, want))


def test_steps_padded_for_graphs_give_the_same_tokens(model, monkeypatch):
    options = {"max_new_tokens": 12, "stop": ["e", "a"]}
    monkeypatch.setattr(model, "batch_size", 10)
    want, captured = model.generate(PROMPTS * 2, **options), []
    monkeypatch.setattr(slots, "_GRAPHED_ON", {"cpu"})
    monkeypatch.setattr(graphs, "_LENGTH_STEP", 16)
    monkeypatch.setattr(graphs, "capture", lambda step: captured.append(step) or step)
    assert model.generate(PROMPTS * 2, **options) == want
    assert captured


def test_a_graph_that_disagrees_or_fails_is_not_used(monkeypatch):
    def step():
        return torch.ones(2)

    def broken(step):
        raise RuntimeError("operation not permitted when stream is capturing")

    for capture in (lambda step: lambda: torch.zeros(2), broken):
        monkeypatch.setattr(graphs, "capture", capture)
        assert graphs.graph_if_faithful(step) is step


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_draws_what_the_cpu_draws(tiny):
    on_cpu, on_gpu = (load_model(tiny, device=device, dtype="float32") for device in ("cpu", "cuda"))
    for defense in (None, Gumbel("k"), KGW("k")):
        assert on_gpu.generate(PROMPTS, defense, max_new_tokens=8) == on_cpu.generate(
            PROMPTS, defense, max_new_tokens=8
        )
