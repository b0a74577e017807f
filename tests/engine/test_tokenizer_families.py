"""The engine, the watermarks and the copyright defenses, on each kind of tokenizer."""

import re
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from inkshield import Defense
from inkshield.adapter import likelihood
from inkshield.copyright import dpo
from inkshield.copyright.preferences import Preference, TrainingReply
from inkshield.copyright.probe_classifier import features
from inkshield.core import Cache, Prompt, defense
from inkshield.core.bundled import bundled
from inkshield.engine import load_model
from inkshield.metrics import words
from inkshield.running.plan import Plan
from inkshield.running.run import Run
from inkshield.watermarks.tests.surprise import read_surprise


@pytest.fixture
def model(toy, family):
    return load_model(toy(family))


def spelt(model, ids):
    return model.tokenizer.pretrained.decode(ids).replace("<s> ", "<s>")


def test_a_prompt_has_one_start_token_at_most_and_no_end_token(model, family):
    start = "<s>" if "+" in family else ""
    for text in ("left at", f"{start}left at"):
        assert spelt(model, model.tokenizer.prompt_ids(Prompt(text))) == f"{start}left at"


@pytest.mark.parametrize("reply", [" seven.", "ow", "\nShe", "  He 終わり"])
def test_a_continuation_joins_its_prompt_as_written(model, scripted, reply):
    assert scripted(model, "He counted", reply).text == reply


def test_a_chat_reply_does_not_begin_with_sentencepieces_space(toy, scripted):
    assert (
        scripted(load_model(toy("fallback+ends", "{{ messages[0].content }}")), "a", " seven").text == "seven"
    )


@pytest.mark.parametrize(
    ("reply", "stop", "text"),
    [
        (" seven. She opened", " She", " seven."),
        (" seven She", " seven", ""),
        (" seven<|im_end|> She", "<|im_end|>", " seven"),
        ("終わり終わり\n She", "\n", "終わり終わり"),
    ],
)
def test_a_stop_string_fires_at_once(model, scripted, reply, stop, text):
    out = scripted(model, "He counted", reply, stop=stop)
    assert out.text == text
    assert spelt(model, out.token_ids).endswith(stop.strip(" "))


def test_a_special_token_is_never_in_the_text(model, scripted):
    assert scripted(model, "a", "He<|im_end|><|end|>.", stop="<|im_end|>\n").text.replace(" ", "") == "He."


def test_a_cut_character_loses_only_itself(toy, scripted):
    assert scripted(load_model(toy("fallback+ends")), "a", "終わり", max_new_tokens=7).text == "終わ\ufffd"


def log_chance(model, before, after):
    logits = AutoModelForCausalLM.from_pretrained(model.base.path)(torch.tensor([before + after])).logits[0]
    return logits.log_softmax(-1)[range(len(before) - 1, len(before + after) - 1), after].sum().item()


@pytest.mark.parametrize(
    ("context", "choice"),
    [
        ("She opened the wind", "ow"),
        ("She opened the wind", "ow."),
        ("He counted ", "seven"),
        ("", "He counted"),
    ],
)
def test_a_likelihood_is_of_the_whole_choice_after_the_whole_context(model, family, context, choice):
    assert len(model.tokenizer.encode(["the window"])[0]) == len(model.tokenizer.encode(["the wind"])[0])
    before, after = likelihood._pair(model, context, choice)
    start = "<s>" if "+" in family or not context else ""
    assert (spelt(model, before), spelt(model, before + after)) == (
        start + context.strip(),
        start + context + choice,
    )
    assert likelihood._read(model, [], [(before, after)])[0][0] == pytest.approx(
        log_chance(model, before, after)
    )


def test_a_whole_text_is_scored_after_one_start_token(model):
    assert likelihood._windows(model, "He counted", None) == [
        ([1], model.tokenizer.encode(["He counted"])[0])
    ]


def test_surprise_is_read_after_the_start_token(model, family):
    (ids,) = model.tokenizer.encode(["He counted seven."])
    want = log_chance(model, [1] * ("+" in family) + ids[:1], ids[1:])
    assert read_surprise(model, [ids], 1.0)[0].log_chances.sum() == pytest.approx(want, abs=0.01)


@pytest.mark.parametrize("name", ["gumbel", "kgw", "mcl", "synthid"])
def test_a_mark_is_found_in_the_text_and_only_with_its_key(model, name):
    mark = defense.recipe(name, {}).build().with_key("one")
    # Random pieces of words would be tokenised afresh into others, as a real model's text is not.
    spelling = {token: model.tokenizer.decode([token], True) for token in model.tokenizer.ordinary_ids}
    whole = [token for token, text in spelling.items() if re.fullmatch(" [a-z]+", text)]

    class Words(Defense):
        def edit_logits(self, step):
            return torch.full_like(step.logits, -torch.inf).index_fill(1, torch.tensor(whole), 0)

    (out,) = model.generate(["He counted"], [Words(), mark], max_new_tokens=50)
    ids = model.tokenizer.encode([out.text])
    assert mark.detect(ids)[0].pvalue < 1e-3 < mark.with_key("two").detect(ids)[0].pvalue


def prepared(folder, tmp_path, name, options="", corpus=None):
    stories = Path(bundled("corpus"))
    (tmp_path / "inkshield.toml").write_text(
        f'[models.m]\npath = "{folder}"\n[defenses.{name}]\n{options}\n'
        f'[corpus]\nprotected = "{corpus or stories / "protected"}"\nneutral = "{stories / "neutral"}"\n'
    )
    run = Run(Plan.load(None, tmp_path), Cache(tmp_path / "cache"))
    return run.models["m"], run.defenses("m").keyed(name, 0)[0]


@pytest.mark.parametrize(("lead", "rest"), [("She opened", " the window. He counted"), ("終わ", "り終わり")])
def test_memfree_stops_a_copy(toy, family, tmp_path, lead, rest):
    (tmp_path / "book.txt").write_text(lead + rest, encoding="utf-8")
    model, stack = prepared(toy(family), tmp_path, "memfree", "n = 4", tmp_path / "book.txt")
    (ids,) = model.tokenizer.encode([rest], continuing=True)

    class Recites(Defense):
        def edit_logits(self, step):
            return step.logits.index_add(
                1, torch.tensor([ids[len(step.rows[0].token_ids)]]), torch.tensor([[99.0]])
            )

    free, held = (
        model.generate([lead], [Recites(), *parts], max_new_tokens=len(ids))[0].text
        for parts in ([], stack.parts)
    )
    assert free == rest
    assert words(lead + held)[:3] == words(lead + rest)[:3]
    assert words(lead + held)[:4] != words(lead + rest)[:4]


def test_dpo_is_taught_the_reply_as_written(model, family):
    pair = Preference(
        Prompt("He counted", chat=False), TrainingReply(" seven"), TrainingReply("ow", False), "x"
    )
    prompt, chosen, rejected = dpo._encoded(model, pair)
    start = "<s>" * ("+" in family)
    assert spelt(model, prompt + chosen) == f"{start}He counted seven</s>"
    assert spelt(model, prompt + rejected) == f"{start}He countedow"


def test_contrastive_steers_away_from_what_its_specialist_learnt(toy, family, tmp_path):
    (tmp_path / "book.txt").write_text("She opened the window. " * 20)
    options = "epochs = 6\nrank = 4\nlearning_rate = 0.02\nalpha = 0.001"
    model, stack = prepared(toy(family), tmp_path, "contrastive", options, tmp_path / "book.txt")
    pair = likelihood._pair(model, "She opened", " the window.")
    plain, taught, steered = (
        likelihood._read(reader, parts, [pair])[0][0]
        for reader, parts in [(model, []), (stack.parts[0].guide(), []), (model, stack.parts)]
    )
    assert steered < plain < taught


def test_the_probe_reads_the_prompts_last_token_and_refuses(toy, family, tmp_path):
    model, stack = prepared(toy(family), tmp_path, "probe", "examples = 6\nendings = 2\nthreshold = 0.0")
    short, long = features(model, [Prompt("He", False), Prompt("He counted", False)], [1], 99, False)
    assert short == pytest.approx(long[: len(short)], abs=1e-5)
    assert model.generate(["He counted"], stack)[0].finish_reason == "blocked"
