import base64
import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from inkshield.copyright.memorization import Memorization
from inkshield.core import Cache, ModelError, Prompt
from inkshield.core.data import Corpus
from inkshield.core.fingerprints import digest
from inkshield.core.tokenizer import load_tokenizer
from inkshield.engine import load_model

IDS = torch.arange(20, 420).reshape(8, 50)


def with_lora(network, size=0.05, **options):
    torch.manual_seed(1)
    adapted = get_peft_model(network, LoraConfig(**{"r": 4, "target_modules": "all-linear", **options}))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=size)
    return adapted.eval()


@pytest.mark.parametrize(
    "options",
    [{"modules_to_save": ["embed_tokens", "lm_head"]}, {}, {"target_modules": ["embed_tokens", "q_proj"]}],
)
def test_an_adapter_brings_its_added_tokens_and_its_template(toy, tmp_path, options):
    tokenizer, network = AutoTokenizer.from_pretrained(toy()), AutoModelForCausalLM.from_pretrained(toy())
    tokenizer.add_tokens(["<ask>", "<say>"])
    tokenizer.chat_template = "<ask>{{ messages[0].content }}<say>"
    network.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=8, mean_resizing=False)
    adapted = with_lora(network, **options)
    if "target_modules" in options:
        head = network.lm_head.weight.data  # peft leaves it out of the file here
        head[len(tokenizer) - 2 :] = head[: len(tokenizer) - 2].mean(0)
    adapted.save_pretrained(tmp_path, save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path)

    model = load_model(toy(), adapter=tmp_path)
    ids = model.tokenizer.prompt_ids(Prompt("He"))
    assert (ids[0], ids[-1]) == (len(tokenizer) - 2, len(tokenizer) - 1)
    torch.testing.assert_close(model.network(torch.tensor([ids])).logits, adapted(torch.tensor([ids])).logits)
    assert model.generate(["He"], max_new_tokens=3)[0].text


def test_added_tokens_with_no_embeddings_are_refused(toy, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(toy())
    tokenizer.add_tokens(["<ask>"])
    tokenizer.save_pretrained(tmp_path)
    with_lora(AutoModelForCausalLM.from_pretrained(toy())).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="save_embedding_layers"):
        load_model(toy(), adapter=tmp_path).generate(["He"])


@pytest.mark.parametrize("options", [{}, {"use_dora": True}])
def test_a_small_adapter_has_its_full_effect_on_bfloat16_weights(toy, tmp_path, options):
    base, lora = tmp_path / "base", tmp_path / "lora"
    shutil.copytree(toy(), base)
    AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).save_pretrained(base)
    exact = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    before = exact(IDS).logits
    adapted = with_lora(exact, 1e-4, **options)
    adapted.save_pretrained(lora)
    effect = (adapted(IDS).logits - before).detach()

    def share(network):
        plain = before if network.dtype == torch.float32 else coarse(IDS).logits.float()
        return (((network(IDS).logits.float() - plain) * effect).sum() / effect.square().sum()).item()

    coarse = AutoModelForCausalLM.from_pretrained(base)
    model = load_model(base, adapter=lora, dtype="bfloat16")
    merged = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), lora).merge_and_unload()
    assert share(merged) < 0.6
    assert share(model.network) == pytest.approx(1, abs=0.2)
    assert model.weights_fingerprint == digest(
        model.base.fingerprint, [model.adapters[0].fingerprint], "bfloat16"
    )


def test_adapters_stack_on_half_precision_layers_of_any_class(tmp_path):
    for kind, sizes in {"gpt2": {}, "qwen2": {"intermediate_size": 16, "num_key_value_heads": 2}}.items():
        sizes |= {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 420}
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes))
        for name, weight in network.named_parameters():
            if name.endswith("bias"):
                weight.data.normal_(std=0.1)
        network.save_pretrained(tmp_path / kind)
        models = [load_model(tmp_path / kind, dtype=dtype) for dtype in ("float32", "float16")]
        for size in (0.1, 0.2):
            fresh = AutoModelForCausalLM.from_pretrained(tmp_path / kind)
            with_lora(fresh, size, fan_in_fan_out=kind == "gpt2").save_pretrained(tmp_path / f"{kind}{size}")
            models = [model.with_adapter(tmp_path / f"{kind}{size}") for model in models]
        merged, apart = (model.network(IDS).logits for model in models)
        assert apart.dtype == torch.float16
        torch.testing.assert_close(apart.float(), merged, atol=3e-3, rtol=0)


@pytest.mark.parametrize("rank", [0, 4])
def test_training_on_a_bfloat16_model_keeps_its_adapter_and_its_settings(toy, tmp_path, rank):
    with_lora(AutoModelForCausalLM.from_pretrained(toy()), 0.3).save_pretrained(tmp_path / "lora")
    (tmp_path / "book.txt").write_text("She opened the window.")
    plain = load_model(toy(), dtype="bfloat16", thinking=True)
    model = plain.with_adapter(tmp_path / "lora")
    lesson = Memorization(epochs=1, rank=rank, learning_rate=1e-9)
    taught, _ = lesson.teach(model, Corpus.open([tmp_path / "book.txt"]), Cache(tmp_path / "cache"))
    off, on, after = (each.network(IDS).logits.float() for each in (plain, model, taught))
    assert (after - on).norm() < 0.1 * (off - on).norm()
    assert taught.tokenizer.template_options == {"thinking": True}


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"quant_method": "gptq", "bits": 4}, "pip install optimum"),
        ({"quant_method": "awq", "bits": 4}, "pip install gptqmodel"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "pip install -U bitsandbytes"),
        ({"quant_method": "higgs"}, "cannot run on 'cpu'. Use another device"),
    ],
)
def test_a_quantised_checkpoint_names_what_to_install(toy, tmp_path, settings, remedy):
    folder = shutil.copytree(toy(), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=remedy):
        load_model(folder, device="cpu").generate(["He"])


def test_mistrals_own_tokenizer_file(toy, tmp_path):
    config = AutoConfig.for_model("mistral", vocab_size=260, hidden_size=16, intermediate_size=16, head_dim=4)
    config.num_hidden_layers = 1
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tekken = {
        "config": {"pattern": r"\S+|\s+", "default_vocab_size": 260, "default_num_special_tokens": 4},
        "vocab": [{"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode()} for n in range(256)],
        "special_tokens": [
            {"rank": n, "token_str": s} for n, s in enumerate(["<unk>", "<s>", "</s>", "<pad>"])
        ],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    with pytest.raises(ModelError, match="pip install mistral-common"):
        load_model(tmp_path).generate(["Hi"])
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}")
    for chat in (True, False):
        assert load_tokenizer(str(tmp_path)).prompt_ids(Prompt("Hi", chat)) == [1, 4 + ord("H"), 4 + ord("i")]
    assert len(load_model(tmp_path).generate(["Hi"], min_new_tokens=3, max_new_tokens=3)[0].token_ids) == 3
    del tekken["special_tokens"]  # as in the first such files
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    with pytest.raises(ModelError, match="pip install mistral-common"):
        load_model(tmp_path).generate(["Hi"])


@pytest.mark.parametrize("wrapper", ["gemma3", "llava", "mistral3", "qwen2_5_vl", "qwen3_vl"])
def test_a_text_model_inside_a_multimodal_wrapper(wrapper, small_tokenizer, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"num_key_value_heads": 2, "head_dim": 16, "vocab_size": 257, **sizes}
    text |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    vision = sizes
    if wrapper.startswith("qwen"):
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
        vision = {
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 32,
        }
    config = AutoConfig.for_model(wrapper, text_config=text, vision_config=vision, tie_word_embeddings=False)
    torch.manual_seed(0)
    network = AutoModelForImageTextToText.from_config(config).eval()
    for weight in network.parameters():
        if weight.ndim == 2:
            weight.data.normal_(std=0.4)
    network.save_pretrained(tmp_path)
    small_tokenizer.save_pretrained(tmp_path)

    prompts, model = ["Hi", "Count to three."], load_model(tmp_path)
    want = [
        network.generate(torch.tensor([ids]), min_new_tokens=8, max_new_tokens=8, do_sample=False)[
            0, -8:
        ].tolist()
        for ids in model.tokenizer.encode(prompts)
    ]
    outs = model.generate(prompts, min_new_tokens=8, max_new_tokens=8, temperature=0)
    assert [out.token_ids for out in outs] == want
    assert len({*want[0], *want[1]}) > 4, "a model that repeats itself would prove little"
