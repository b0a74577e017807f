import importlib.util
import shutil
import sys
import traceback

import pytest
import torch
from peft import LoraConfig, get_peft_model

from inkshield import Defense
from inkshield.core import Cache, ModelError, Prompt
from inkshield.core.tokenizer import load_tokenizer
from inkshield.engine import LocalModel, load_model
from inkshield.engine.packing import pack_linear_layers
from inkshield.watermarks import KGW, Gumbel


@pytest.fixture
def decoded(monkeypatch):
    """The jobs that reached a model."""
    jobs, complete = [], LocalModel.complete

    def counted(self, asked, finished):
        jobs.extend(asked)
        complete(self, asked, finished)

    monkeypatch.setattr(LocalModel, "complete", counted)
    return jobs


def with_lora(model):
    torch.manual_seed(0)
    settings = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    return get_peft_model(model.load_network(), settings)


def test_whatever_shapes_an_output_is_in_its_key(tiny, tmp_path, decoded):
    folder = shutil.copytree(tiny, tmp_path / "model")
    with_lora(load_model(tiny)).save_pretrained(tmp_path / "adapter")

    def run(prompt="Hi", defense=None, load=None, **options):
        model = load_model(folder, cache=Cache(), **load or {})
        return model.generate([prompt], defense or KGW("a"), **{"max_new_tokens": 3} | options)

    def reweigh():
        network = load_model(folder).load_network()
        network.lm_head.weight.data += 0.01
        network.save_pretrained(folder)

    changes = [
        run,
        lambda: run("Ho"),
        lambda: run(defense=Gumbel("a")),
        lambda: run(defense=KGW("b")),
        lambda: run(defense=KGW("a", delta=3)),
        lambda: run(seed=1),
        lambda: run(temperature=1.0),
        lambda: run(max_new_tokens=4),
        lambda: run(chat=False),
        lambda: run(load={"dtype": "bfloat16"}),
        lambda: run(load={"adapter": tmp_path / "adapter"}),
    ]
    first = [change() for change in changes]
    assert len(decoded) == len(changes)
    assert [change() for change in changes] == first
    assert len(decoded) == len(changes), "an unchanged rerun calls no model"

    (folder / "chat_template.jinja").write_text("Q: {{ messages[0].content }} A:")
    run()
    reweigh()
    run()
    assert len(decoded) == len(changes) + 2


def test_editing_a_users_defense_misses_the_cache(tiny, tmp_path, decoded, monkeypatch):
    model = load_model(tiny, cache=Cache())
    for edition, bias in enumerate(["1", "2", "1"]):
        path = tmp_path / f"edition{edition}.py"
        path.write_text(
            f"import inkshield\nBIAS = {bias}\n"
            "class Mine(inkshield.Defense):\n    def edit_logits(self, step): return step.logits * BIAS"
        )
        spec = importlib.util.spec_from_file_location(path.stem, path)
        monkeypatch.setitem(sys.modules, path.stem, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[path.stem])
        model.generate(["Hi"], sys.modules[path.stem].Mine(), max_new_tokens=2)
    assert len(decoded) == 2


def test_an_option_is_in_the_key_however_the_defense_keeps_it(tiny, decoded):
    class Forgetful(Defense):
        def __init__(self, strength):
            self.hidden = strength

        def edit_logits(self, step):
            return step.logits * self.hidden

    model = load_model(tiny, cache=Cache())
    for strength in 2, 3, 2:
        model.generate(["Hi"], Forgetful(strength), max_new_tokens=2)
    assert len(decoded) == 2


def test_an_interrupted_run_resumes(tiny, decoded):
    class Interrupts(Defense):
        steps_left = 7

        def edit_logits(self, step):
            Interrupts.steps_left -= 1
            if Interrupts.steps_left == 0:
                raise KeyboardInterrupt
            return step.logits

    prompts, model = list("abcdefgh"), load_model(tiny, cache=Cache(), batch_size=2)
    with pytest.raises(KeyboardInterrupt):
        model.generate(prompts, Interrupts(), max_new_tokens=3)
    decoded.clear()
    resumed = model.generate(prompts, Interrupts(), max_new_tokens=3)
    assert len(decoded) == 4
    assert resumed == load_model(tiny).generate(prompts, max_new_tokens=3)


def test_a_key_never_reaches_the_cache(tiny):
    cache = Cache()
    load_model(tiny, cache=cache).generate(["Hi"], Gumbel("very-secret-key"), max_new_tokens=2)
    assert not any(b"very-secret-key" in file.read_bytes() for file in cache.folder.iterdir())


def test_packed_layers_give_the_same_gradients(tiny):
    gradients = []
    for packed in (False, True):
        network, ids = with_lora(load_model(tiny)), torch.arange(100, 120)[None]
        if packed:
            pack_linear_layers(network, for_training=True)
        network(input_ids=ids, labels=ids).loss.backward()
        gradients.append([parameter.grad for parameter in network.parameters() if parameter.requires_grad])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_pickled_weights_are_refused(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    torch.save(load_model(tiny).load_network().state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="safetensors"):
        load_model(folder).generate(["Hi"])


def test_a_models_own_code_is_not_run(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}'
    )
    with pytest.raises(ModelError):
        load_model(folder).generate(["Hi"])
    assert not (tmp_path / "ran").exists()


def test_no_kernel_is_taken_from_the_hub(tiny):
    assert not load_model(tiny).network.use_kernels


def test_only_the_weights_in_use_stay_loaded(tiny, tmp_path):
    model = load_model(tiny)
    with_lora(model).save_pretrained(tmp_path)
    adapted = model.with_adapter(tmp_path)
    plain = model.generate(["Hi"], max_new_tokens=4)
    assert adapted.generate(["Hi"], max_new_tokens=4) != plain
    assert ["network" in vars(each) for each in (model, adapted)] == [False, True]
    assert model.generate(["Hi"], max_new_tokens=4) == plain


def test_a_chat_templates_words_are_kept_apart(tiny):
    tokenizer = load_tokenizer(str(tiny))
    tokenizer.pretrained.chat_template = "{{ raise_exception('Cannot take ' + messages[0].content) }}"
    prompt = Prompt("a secret")
    with pytest.raises(ModelError, match="chat template") as caught:
        tokenizer.prompt_ids(prompt)
    assert "a secret" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.detail == "Cannot take a secret"


def test_a_local_output_has_no_date(tiny):
    assert load_model(tiny, cache=Cache()).generate(["a"], max_new_tokens=2)[0].made_at is None
