"""Checks the CUDA path against transformers and the CPU, then times it. Nothing is downloaded.

The weights are random. With no GPU, the same steps run at a toy size.
"""

import itertools
import tempfile
import time
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from inkshield import Cache, Corpus, Decoding, Prompt, Request, Stack
from inkshield.copyright import Memorization
from inkshield.core.bundled import bundled
from inkshield.engine import graphs, load_model, slots
from inkshield.engine.pipeline import Round
from inkshield.watermarks import KGW, MCL, Gumbel, SynthID

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOY = {
    **dict.fromkeys(["hidden_size", "n_embd"], 64),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "num_key_value_heads"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head"], 4),
    **{"intermediate_size": 128, "head_dim": 16, "sliding_window": 6, "tie_word_embeddings": False},
}
LLAMA = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
SIZES = {
    "1B": LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "head_dim": 64},
    "8B": LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "head_dim": 128},
}
ROWS, TOKENS = (256, 128) if DEVICE == "cuda" else (8, 8)


def tokenizer_of(size):
    """One token a byte, filled up with tokens that no text is cut into."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    filling = itertools.islice(map("".join, itertools.product(alphabet[:94], repeat=3)), size - 257)
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(["<end>", *alphabet, *filling])}, []))
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<end>", pad_token="<end>"
    )


def random_model(folder, architecture, dtype=torch.float32, saved=True, **sizes):
    sizes = {"vocab_size": 257, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0} | sizes
    known = transformers.AutoConfig.for_model(architecture).to_dict()
    config = transformers.AutoConfig.for_model(architecture, **{k: v for k, v in sizes.items() if k in known})
    torch.manual_seed(0)
    with torch.device(DEVICE):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    tokenizer = tokenizer_of(config.vocab_size)
    for part in network if saved else config, tokenizer:
        part.save_pretrained(folder)
    return network, tokenizer


def check_architectures(work):
    prompts, captured, capture = (
        ["Hi", "What is ink?", "What is ink?", "What is vellum? One word."],
        [],
        graphs.capture,
    )
    graphs.capture = lambda step: captured.append(1) or capture(step)
    for name in sorted(slots.ARCHITECTURES):
        network, tokenizer = random_model(work / name, name, initializer_range=0.4, **TOY)
        inputs = [tokenizer(prompt, return_tensors="pt").to(DEVICE) for prompt in prompts]
        made = [
            network.generate(**each, max_new_tokens=12, do_sample=False)[0, each.input_ids.shape[1] :]
            for each in inputs
        ]
        model = load_model(work / name, device=DEVICE, dtype="float32")
        for model.batch_size in 1, 3, None:
            ours = model.generate(prompts, max_new_tokens=12, temperature=0)
            assert [out.token_ids for out in ours] == [ids[ids > 0].tolist() for ids in made], name
    graphs.capture = capture
    print(f"Equal to transformers on {len(slots.ARCHITECTURES)} architectures; {len(captured)} graphs.")


def check_marks(work):
    random_model(work, "llama", initializer_range=0.1, vocab_size=4096, **TOY)
    pair = [load_model(work, device=device, dtype="float32") for device in ("cpu", DEVICE)]
    prompts = [f"Prompt number {n}" for n in range(16)]
    for mark, top_p in itertools.product([None, Gumbel("k"), KGW("k"), SynthID("k"), MCL("k")], [1.0, 0.9]):
        here, there = (
            each.generate(prompts, mark, max_new_tokens=60, min_new_tokens=60, top_p=top_p) for each in pair
        )
        assert here == there, mark
        assert not mark or all(found.detected for found in mark.detect([out.token_ids for out in there]))
    print("Plain sampling and four marks give the CPU's tokens, and each mark is detected.")


def check_training(work):
    random_model(work, "llama", **TOY)
    corpus, cache = Corpus.open([Path(bundled("corpus/protected"))]), Cache.temporary()
    for dtype, rank in itertools.product(["float32", "bfloat16"], [16, 0]):
        training = Memorization(epochs=1, rank=rank, batch=2, chunk_tokens=128, learning_rate=3e-3)
        _, record = training.teach(load_model(work, device=DEVICE, dtype=dtype), corpus, cache)
        assert record["loss"] < 5.4, record  # an untrained model has ln 257 = 5.55
    print("An adapter and all weights train, in float32 and bfloat16.")


def time_generation(work, name, sizes):
    network, tokenizer = random_model(work, "llama", torch.bfloat16, saved=False, **sizes)
    model = load_model(work, device=DEVICE, dtype="bfloat16")
    model.network = network.requires_grad_(False)
    prompts = [f"{n:04d} a prompt of just 32 tokens." for n in range(ROWS)]
    length = {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS}
    inputs = tokenizer(prompts, return_tensors="pt").to(DEVICE)

    def ours(mark=None, keys=1, **decoding):
        stacks = [Stack.of(mark).with_key(key) for key in range(keys)]
        how = Decoding(**length, **decoding)
        asked = [(stacks[n % keys], Request(Prompt(text), how), (n,)) for n, text in enumerate(prompts)]
        return lambda: Round(model, asked).generations()

    for label, run in {
        "transformers, no mark": lambda: network.generate(
            **inputs, **length, do_sample=True, temperature=0.7, top_k=0
        ).cpu(),
        "no mark": ours(),
        "top_p = 0.9": ours(top_p=0.9),
        **{type(mark).__name__: ours(mark) for mark in (Gumbel(), KGW(), SynthID())},
        "Gumbel, 20 keys": ours(Gumbel(), 20),
    }.items():
        run()
        began = time.perf_counter()
        run()
        print(f"{name}, {label}: {time.perf_counter() - began:.2f} s", flush=True)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU", f"with torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for check in check_architectures, check_marks, check_training:
            check(Path(folder, check.__name__))
        for name, sizes in SIZES.items() if DEVICE == "cuda" else [("toy", TOY)]:
            time_generation(Path(folder, name), name, sizes)
