import pickle

import pytest
import torch

from inkshield import Defense
from inkshield.core import ConfigError, Prompt
from inkshield.engine import decode, load_model
from inkshield.engine.answers import split_reasoning

TURNS = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant:"
SWITCHED = TURNS + "{% if enable_thinking is false %}<think></think>{% endif %}"
OPENING = TURNS + "<think>"
ANALYSIS = "<|channel|>analysis<|message|>We must check."
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>We must check.</think>\n\nParis", "Paris"),
        ("We must check.</think>\n\nParis", "Paris"),
        ("\n<think>We must check.", ""),
        ("[THINK]We must check.[/THINK]Paris", "Paris"),
        (f"{ANALYSIS}{FINAL}Paris<|return|>", "Paris"),
        (f"<|start|>assistant{ANALYSIS}{FINAL}Paris", "Paris"),
        (f"{ANALYSIS}<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>[1]", "[1]"),
        (ANALYSIS, ""),
        (f"{ANALYSIS}<|end|><|start|>assistant<|channel|>final", ""),
        ("analysisWe must check.assistantfinalParis", "Paris"),
        ("analysisWe must check.", ""),
    ],
)
def test_reasoning_is_split_from_plain_text(text, answer):
    assert split_reasoning(text) == ("We must check.", answer)


@pytest.mark.parametrize(
    "text",
    [
        " Paris",
        "Models write between <think> and </think> first.",
        "analysis of the data shows it.",
        "analysisResult = run()",
        "The <|channel|>final<|message|> header comes last.",
    ],
)
def test_an_answer_that_only_resembles_reasoning_is_whole(text):
    assert split_reasoning(text) == ("", text)


@pytest.mark.parametrize(
    ("template", "reply"),
    [
        (TURNS, "<think>{}</think>\n\n"),
        (OPENING, "{}</think>\n\n"),
        (TURNS, "<|channel|>analysis<|message|>{}" + FINAL),
    ],
)
@pytest.mark.parametrize("family", ["bytes", "fallback+ends"])
def test_reasoning_in_special_tokens_is_outside_the_limit_and_the_stops(
    toy, scripted, family, template, reply
):
    model, thought = load_model(toy(family, template)), "She opened the window.\n" * 8
    reply = reply.format(thought) + "He counted seven.\nShe opened"
    out = scripted(model, "a", reply, max_new_tokens=12, stop="\n")
    assert (out.reasoning.lstrip(" "), out.text, out.finish_reason) == (thought, "He counted seven.", "stop")
    assert model.tokenizer.decode(out.token_ids) == "He counted seven.\n"
    cut = scripted(model, "a", reply, max_new_tokens=3)
    assert (cut.reasoning, cut.token_ids, cut.finish_reason) == (out.reasoning, out.token_ids[:3], "length")


def test_an_empty_block_is_not_among_the_answers_tokens(toy, scripted):
    model = load_model(toy())
    assert model.tokenizer.decode(scripted(model, "a", "<think></think>\n\nHe").token_ids) == "He"


def test_thinkers_share_a_call_with_others_and_the_least_length_is_the_answers(toy, monkeypatch):
    model = load_model(toy())
    (asks,), (thought,) = (
        model.tokenizer.encode(["b"]),
        model.tokenizer.encode(["<think>" + "a b" * 9 + "</think>He"]),
    )

    class Thinks(Defense):
        def edit_logits(self, step):
            logits = step.logits.clone()
            logits[:, 0] += 50  # it ends as soon as it may
            logits[:, 1:10] = -torch.inf
            for place, row in enumerate(step.rows):
                if row.prompt_ids == asks and len(row.token_ids) < len(thought):
                    logits[place, thought[len(row.token_ids)]] = 99
            return logits

    outs = model.generate(["a", "b", "c"], Thinks(), min_new_tokens=4, max_new_tokens=6)
    assert [(len(out.token_ids), out.reasoning) for out in outs] == [(4, ""), (4, "a b" * 9), (4, "")]
    monkeypatch.setattr(decode, "THINKING_TOKENS", 5)
    (out,) = model.generate(["b"], Thinks(), max_new_tokens=6)
    assert (out.text, out.token_ids, out.finish_reason) == ("", [], "length")


def test_thinking_is_off_unless_asked_for_and_is_in_the_identity(toy):
    def read(**options):
        model = load_model(toy("bytes", SWITCHED), **options)
        tokenizer = pickle.loads(pickle.dumps(model)).tokenizer  # as a worker gets it
        assert tokenizer.template_options == model.tokenizer.template_options
        return tokenizer.render(Prompt("a").turns).endswith("</think>"), model.identity.options

    assert read() == read(thinking=False) == (True, {"dtype": "float32", "thinking": False})
    assert read(thinking=True) == (False, {"dtype": "float32", "thinking": True})
    own = {"template_args": {"enable_thinking": True}}
    assert read(**own) == (False, {"dtype": "float32", **own})
    assert load_model(toy("bytes", TURNS)).identity.options == {"dtype": "float32"}


def test_a_setting_that_the_template_would_ignore_is_refused(toy):
    with pytest.raises(ConfigError, match="cannot switch thinking off"):
        load_model(toy("bytes", OPENING), thinking=False).generate(["a"])
    with pytest.raises(ConfigError, match="no variable 'enable_think'"):
        load_model(toy("bytes", SWITCHED), template_args={"enable_think": True}).generate(["a"])


@pytest.mark.parametrize(
    "text", ["Sure, here. A model writes </think> when done.", '{"tag": "</think>"}', "End with `</think>`."]
)
def test_an_answer_that_speaks_of_the_closing_tag_stays_whole(text):
    assert split_reasoning(text) == ("", text)


def test_a_closing_tag_hides_nothing_where_the_prompt_is_known_to_have_opened_none():
    assert split_reasoning("Sure.</think>No.", opened=False) == ("", "Sure.</think>No.")
