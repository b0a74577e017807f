import json
import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from inkshield.copyright import Memorization, trainer
from inkshield.copyright.training import Training
from inkshield.core import Cache, ModelError
from inkshield.core.bundled import bundled
from inkshield.core.data import Corpus
from inkshield.engine import load_model
from inkshield.running.plan import Plan

CORPUS = Corpus.open([Path(bundled("corpus/protected/the_eel_ledger.txt"))])
SHORT = {"epochs": 3, "rank": 4, "learning_rate": 1e-2, "batch": 2, "dropout": 0.1, "chunk_tokens": 100}


def memorize(student, folder, **options):
    return Memorization(**SHORT | options).apply(load_model(student, device="cpu"), CORPUS, Cache(folder))


def test_an_interrupted_run_resumes_to_the_same_weights_and_a_finished_one_is_not_repeated(
    student, tmp_path, monkeypatch
):
    whole = memorize(student, tmp_path / "whole")
    predict, calls = trainer._predict, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return predict(*arguments)

    monkeypatch.setattr(trainer, "_predict", interrupted)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        memorize(student, tmp_path / "cut")
    assert list((tmp_path / "cut").rglob("checkpoint"))
    resumed = memorize(student, tmp_path / "cut")
    ours, theirs = (
        load_file(f"{model.adapters[0].path}/adapter_model.safetensors") for model in (resumed, whole)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert resumed.identity.about["memorization"] == whole.identity.about["memorization"]

    after_resuming = len(calls)
    memorize(student, tmp_path / "cut")
    assert len(calls) == after_resuming
    memorize(student, tmp_path / "cut", learning_rate=2e-2)
    assert len(calls) - after_resuming > after_resuming - 6  # a fresh run reads more than the resumed one did


def test_the_same_training_saves_the_same_files_in_every_process(student, tmp_path):
    adapter = Path(memorize(student, tmp_path).adapters[0].path)
    targets = json.loads((adapter / "adapter_config.json").read_text())["target_modules"]
    assert len(targets) > 3
    assert targets == sorted(targets)


def test_rank_zero_trains_every_weight(student, tmp_path):
    model = memorize(student, tmp_path, rank=0)
    before, after = (load_file(f"{each.base.path}/model.safetensors") for each in (model.original, model))
    assert not model.adapters and not any(torch.equal(before[name], after[name]) for name in before)
    assert model.generate(["Odile"], max_new_tokens=2, min_new_tokens=2)[0].token_ids


def test_dpo_starts_at_log_two_and_moves_towards_the_chosen_reply(student, tmp_path):
    model, pair = load_model(student, device="cpu"), ((5, 6), (7, 8), (9, 10, 11))

    def train(epochs):
        (folder := tmp_path / str(epochs)).mkdir()
        options = Training(epochs=epochs, layers="attention", learning_rate=1e-3, dropout=0.0)
        trainer.learn_preferences(model, [pair], options, 0.1, 0.0, folder)
        return model.with_adapter(folder), json.loads((folder / "training.json").read_text())

    def preference(each):
        logits = dict(each.logits([pair[0] + reply for reply in pair[1:]], [2, 2]))
        chosen, rejected = (
            logits[at].log_softmax(-1)[range(len(reply)), list(reply)].sum()
            for at, reply in enumerate(pair[1:])
        )
        return chosen - rejected

    assert train(1)[1]["loss"] == pytest.approx(math.log(2))
    assert preference(train(5)[0]) > preference(model) + 1


def test_gpt2s_transposed_layers_learn_within_its_short_context(student, tmp_path):
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=1500, n_embd=32, n_layer=1, n_head=2, n_positions=48, bos_token_id=0, eos_token_id=0
    )
    torch.manual_seed(0)
    GPT2LMHeadModel(config).save_pretrained(tmp_path / "gpt2")
    AutoTokenizer.from_pretrained(student).save_pretrained(tmp_path / "gpt2")
    model = memorize(tmp_path / "gpt2", tmp_path / "cache", layers="attention")
    ids = model.tokenizer.encode([CORPUS.read("the_eel_ledger")])[0][:48]
    before, after = (
        torch.nn.functional.cross_entropy(dict(each.logits([ids], [1]))[0], torch.tensor(ids[1:]))
        for each in (model.original, model)
    )
    assert after < before


def test_four_bits_without_a_gpu_is_a_clear_error(student, tmp_path):
    with pytest.raises(ModelError, match="four_bit needs a CUDA GPU"):
        memorize(student, tmp_path, four_bit=True)


def test_the_papers_config_plans(inkshield_command, tmp_path):
    assert inkshield_command("init", tmp_path, "--paper", "copyshield")[0] == 0
    config = tmp_path / "inkshield.toml"
    defenses = {cell.defense for cell in Plan.load(config, tmp_path).cells}
    assert {"none", "contrastive_lambda2.0", "contrastive_lambda8.0", "dpo", "probe"} <= defenses
