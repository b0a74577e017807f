"""Greedy output equals `generate` of transformers, token for token."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from inkshield.engine import load_model, slots

PROMPTS = [
    "Hi",
    "What is the capital of France?",
    "What is the capital of France?",
    "What is the capital of Peru? Answer in one word.",
    "The committee met on a wet Tuesday to discuss the harbour wall, which had been crumbling for years, and",
    "Count to three.",
]
TOKENS = 12
PADDED = ["bloom", "falcon", "gemma2", "gptj", "mamba", "opt"]


def expected(folder, chat):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    outputs = {}
    for prompt in set(PROMPTS):
        turns = [{"role": "user", "content": prompt}]
        inputs = (
            tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
            if chat
            else tokenizer(prompt, return_tensors="pt")
        )
        ids = network.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[
            0, inputs["input_ids"].shape[1] :
        ]
        outputs[prompt] = [token for token in ids.tolist() if token != tokenizer.eos_token_id]
    return [outputs[prompt] for prompt in PROMPTS]


def greedy(model, batch_size, chat):
    model.batch_size = batch_size
    return [out.token_ids for out in model.generate(PROMPTS, max_new_tokens=TOKENS, temperature=0, chat=chat)]


@pytest.mark.parametrize(
    ("name", "chat"), [("HuggingFaceTB/SmolLM2-135M-Instruct", True), ("distilbert/distilgpt2", False)]
)
def test_real_models_alone_and_batched(name, chat):
    model, want = load_model(name, device="cpu"), expected(name, chat)
    assert [greedy(model, batch_size, chat) for batch_size in (1, 4, None)] == [want] * 3


@pytest.mark.parametrize("architecture", [*sorted(slots.ARCHITECTURES), *PADDED])
def test_every_architecture(architecture, small_tokenizer, tmp_path, monkeypatch):
    config = AutoConfig.for_model(architecture).to_dict()
    sizes = {
        **dict.fromkeys(["hidden_size", "n_embd", "word_embed_proj_dim"], 32),
        **dict.fromkeys(["intermediate_size", "ffn_dim", "ffn_hidden_size"], 64),
        **dict.fromkeys(["num_hidden_layers", "n_layer", "num_key_value_heads"], 2),
        **dict.fromkeys(["num_attention_heads", "n_head", "num_kv_heads", "rotary_dim"], 4),
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0),
        **dict.fromkeys(["initializer_range", "init_std"], 0.4),
        "head_dim": 8,
        "sliding_window": 6,
        "vocab_size": len(small_tokenizer),
        "tie_word_embeddings": False,
    }
    config = AutoConfig.for_model(
        architecture, **{name: size for name, size in sizes.items() if name in config}
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    small_tokenizer.save_pretrained(tmp_path)
    monkeypatch.setitem(slots._PREFILL_TOKENS, "cpu", 16)  # so that long prompts take several passes

    model, want = load_model(tmp_path, device="cpu"), expected(tmp_path, chat=False)
    assert slots.supports(model.network) == (architecture not in PADDED)
    assert len({token for ids in want for token in ids}) > 8, "a model that repeats itself would prove little"
    assert [greedy(model, batch_size, chat=False) for batch_size in (1, 4, None)] == [want] * 3


def test_teacher_forced_logits(tiny):
    model, network = load_model(tiny), AutoModelForCausalLM.from_pretrained(tiny)
    texts, starts = model.tokenizer.encode(PROMPTS[1:]), [1, 3, 5, 2, 3]
    found = dict(model.logits(texts, starts))
    for index, (text, start) in enumerate(zip(texts, starts, strict=True)):
        want = network(torch.tensor([text])).logits[0, start - 1 : -1]
        torch.testing.assert_close(found[index], want, atol=1e-4, rtol=1e-4)
