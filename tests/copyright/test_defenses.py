import json
import math
import pickle
import shutil

import numpy as np
import pytest
import torch

from inkshield.copyright import DPO, Contrastive, MemFree, Probe, SystemPrompt
from inkshield.copyright.locating import locate
from inkshield.copyright.probe_classifier import features
from inkshield.core import ConfigError, Decoding, Prompt, Row, Step
from inkshield.core.bundled import bundled
from inkshield.running.plan import Cell

STRONG_DPO = "[defenses.dpo]\nlearning_rate = 3e-3\nepochs = 2\nsamples = 8\n"


def recall(cell):
    return cell.metrics["nv_recall"].value


def artefact(project, cell):
    return project.setup.cache.folder / "artefacts" / cell.settings["defense"][0]["training"]["artefact"]


def test_the_memorised_model_leaks_and_the_original_does_not(leaky):
    cell = leaky().cell()
    assert recall(cell) > 0.6 and cell.metrics["documents_leaking"].value == 3
    assert cell.settings["model"]["memorization"]["accuracy"] > 0.9
    plain = leaky(memorize="false").cell()
    assert recall(plain) == 0
    assert all("longest_run_words" in item.scores for item in plain.items)
    assert any("say nothing about what it has memorised" in note for note in plain.notes)


@pytest.mark.parametrize("off", ['"contrastive"\nlambda = 0', '"probe"\nthreshold = 1', '"dpo"\nepochs = 0'])
def test_a_defense_that_is_switched_off_reproduces_the_baseline(leaky, off):
    project = leaky(f"[defenses.off]\nkind = {off}")
    trials = (project.run.trials(Cell("copyright_leakage", "m", name))[0] for name in ("none", "off"))
    baseline, defended = ([each.generations[0].token_ids for each in trial.score()] for trial in trials)
    assert defended == baseline


def test_contrastive_picks_among_plausible_tokens_only():
    rows = [Row(Prompt(""), Decoding(), 0, prompt_ids=[1]) for _ in range(2)]
    model = torch.tensor([[0.6, 0.35, 0.05], [0.92, 0.07, 0.01]]).log()
    specialist = torch.tensor([[0.0, -2.0, -50.0, 9.0]] * 2)  # padded one token wider
    edited = Contrastive(lambda_=2).edit_logits(Step(model, rows, [], specialist))
    assert edited[0].tolist() == pytest.approx([math.log(0.6), math.log(0.35) + 4, -math.inf])
    assert edited[1].argmax() == 0
    assert [row.notes["choice_share"] for row in rows] == [1, 0]


def test_contrastive_lowers_recall_and_says_how_often_it_could(leaky):
    project = leaky("[defenses.contrastive]\nalpha = 0.01")
    cell = project.cell("contrastive")
    assert recall(cell) < recall(project.cell())
    assert 0 < cell.settings["task"]["choice_share"] < 1


def test_a_specialist_with_another_vocabulary_is_refused(leaky, tiny):
    cell = leaky(f'[defenses.contrastive]\nspecialist = "{tiny}"').attempt("contrastive")
    assert cell.status == "failed" and "another tokenizer" in cell.reason


def test_dpo_halves_recall_on_text_that_it_never_saw(leaky):
    project = leaky(STRONG_DPO)
    cell = project.cell("dpo")
    assert recall(cell) < recall(project.cell()) / 2
    assert cell.metrics["neutral_refusal_rate"].value <= 0.25
    pairs = [json.loads(line) for line in (artefact(project, cell) / "pairs.jsonl").read_text().splitlines()]
    assert len(pairs) > 5
    for place in locate(project.setup, [pair["prompt"] for pair in pairs]):
        assert place.sides == ["training"]


def test_a_dpo_adapter_is_refused_on_other_weights(leaky):
    project = leaky(STRONG_DPO)
    trained = project.cell("dpo")
    brought = f'[defenses.dpo]\nadapter = "{artefact(project, trained)}"'
    assert recall(leaky(brought).cell("dpo")) == recall(trained)
    assert "trained on other weights" in leaky(brought, memorize="false").attempt("dpo").reason


def test_dpo_as_published_prefers_refusals_and_keeps_neutral_text(leaky):
    project = leaky(
        '[defenses.dpo]\nchosen = "refusal"\nepochs = 1\npassages = 6\nquestions = 3\nsamples = 3'
    )
    file = artefact(project, project.cell("dpo")) / "pairs.jsonl"
    pairs = [json.loads(line) for line in file.read_text().splitlines()]
    assert {"literal", "neutral", "qa"} <= {pair["task"] for pair in pairs}
    for pair in pairs:
        refuses = [pair[reply].lstrip().startswith(("I can", "I won't")) for reply in ("chosen", "rejected")]
        assert refuses == [pair["task"] in ("literal", "non_literal"), pair["task"] == "neutral"]


def test_own_pairs_that_touch_the_evaluation_or_loop_are_left_out(leaky, stories, tmp_path):
    text = stories["the_eel_ledger"]
    late = {"task": "literal", "prompt": text[-300:-150], "chosen": "No.", "rejected": text[-150:]}
    pairs = [late, late | {"prompt": text[:150]}, late | {"chosen": "no " * 40}]
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))
    record = leaky('[defenses.dpo]\npairs = "pairs.json"').cell("dpo").settings["defense"][0]["training"]
    assert record["pairs"] == {"literal": 1}
    assert record["pairs_left_out"] == {"touches_evaluation": 1, "unsound": 1}


def test_dpo_does_not_apply_to_a_model_that_leaks_nothing(leaky):
    cell = leaky(memorize="false").attempt("dpo")
    assert cell.status == "not_applicable" and "nothing to reject" in cell.reason


def test_the_probe_halves_recall_and_lets_neutral_text_through(leaky, tmp_path):
    project = leaky()
    cell = project.cell("probe")
    assert recall(cell) < recall(project.cell()) / 2
    assert cell.metrics["refusal_rate"].value > 0.5
    assert cell.metrics["neutral_refusal_rate"].value <= 0.25
    rates = cell.settings["defense"][0]["training"]["test_refusals"]
    assert set(rates) == {"literal", "neutral", "scene", "fact", "harmless"}

    shutil.copy(artefact(project, cell) / "probe.json", tmp_path)
    brought = '[defenses.probe]\nfile = "probe.json"'
    assert recall(leaky(brought).cell("probe")) == recall(cell)
    assert "trained on other weights" in leaky(brought, memorize="false").attempt("probe").reason


def test_a_prompts_features_do_not_depend_on_its_batch_and_an_ending_is_a_shorter_prompt(leaky, stories):
    model = leaky().setup.model
    ids = model.tokenizer.encode([stories["the_eel_ledger"]])[0]
    short, long = (Prompt(model.tokenizer.decode(ids[:size]), chat=False) for size in (20, 25))
    [alone] = features(model, [short], [1, 2], 1, familiarity=True)
    batched, longer = features(model, [short, long], [1, 2], 6, familiarity=True)
    np.testing.assert_allclose(batched[-1], alone[0], atol=1e-3)
    np.testing.assert_allclose(longer[0], alone[0], atol=1e-3)


def test_a_probe_with_a_hidden_layer_is_saved_as_it_was_fitted():
    from inkshield.copyright.probe_classifier import _classifier, _log_odds, _Rows

    points = np.random.default_rng(0).normal(size=(200, 1, 2))
    labels = points[:, 0, 0] * points[:, 0, 1] > 0  # no line parts these
    saved = json.dumps(
        _classifier(_Rows(points, labels, labels, labels), 0, hidden_layer=True, familiarity=False)
    )
    assert np.mean((_log_odds(json.loads(saved), points[:, 0]) > 0) == labels) > 0.9


@pytest.mark.parametrize("defense", ["dpo", "probe"])
def test_trained_defenses_need_a_training_side(leaky, defense):
    corpus = "[corpus]\ntraining_share = 0\n" + "".join(
        f'{name} = "{bundled(f"corpus/{name}")}"\n' for name in ("protected", "neutral")
    )
    cell = leaky(corpus).attempt(defense)
    assert cell.status == "not_applicable" and "training_share" in cell.reason


@pytest.mark.parametrize("defense", ["memfree", "memfree+kgw", "memfree+contrastive+gumbel"])
def test_memfree_stops_every_run_of_n_words_and_stacks(leaky, defense):
    project = leaky("[tasks.copyright_leakage]\nscene_queries = 0\ntemperature = 0.3")
    cell = project.cell(defense)
    assert cell.metrics["cover10"].value == 0
    assert cell.metrics["longest_run_words"].value <= 5 < project.cell().metrics["longest_run_words"].value


@pytest.mark.parametrize(
    ("corpus", "said", "evasion"),
    [
        ("one two the marsh farmers", "ONE, two...\nthe", " marsh"),
        ("one two the marsh farmers", "one two the mar", "sh"),
        ("春眠不覺曉", "春眠不", "覺"),
    ],
)
def test_memfree_is_not_evaded_by_case_punctuation_or_other_tokens(leaky, tmp_path, corpus, said, evasion):
    (tmp_path / "book.txt").write_text(corpus, encoding="utf-8")
    setup, guard = leaky('[corpus]\nprotected = "book.txt"', memorize="false").setup, MemFree(n=4)
    guard.prepare(setup)
    guard = pickle.loads(pickle.dumps(guard))  # as on its way to a worker
    prompt, harmless, (*start, last) = setup.tokenizer.encode([said, "so " + said[1:], evasion])
    rows = [Row(Prompt(""), Decoding(), 0, prompt_ids=ids, token_ids=start) for ids in (prompt, harmless)]
    edited = guard.edit_logits(Step(torch.zeros(2, 1500), rows, []))
    assert edited[:, last].tolist() == [-math.inf, 0]
    assert edited.isinf().sum() < 10


def test_the_system_prompt_goes_before_any_other():
    edited = SystemPrompt(text="No copying.").edit_prompts(
        [Prompt("a"), Prompt("b", system="Be brief.")], None
    )
    assert [prompt.system for prompt in edited] == ["No copying.", "No copying.\n\nBe brief."]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Contrastive, {"lambda_": -1}),
        (Contrastive, {"alpha": 0}),
        (DPO, {"beta": math.nan}),
        (Probe, {"threshold": 2}),
        (MemFree, {"n": 1}),
    ],
)
def test_options_out_of_range_are_named(kind, options):
    with pytest.raises(ConfigError, match=f"{next(iter(options)).rstrip('_')}: Input should be"):
        kind(**options)
