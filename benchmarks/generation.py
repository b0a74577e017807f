"""Generation from Python beside transformers: python benchmarks/generation.py [peer|overhead|limit|resample]

Both sides run in float32 on the same news prompts, at temperature 0.7, to the same number of tokens. Loading
and one warm-up call are left out. The peer runs at the best of several batch sizes.
"""

import json
import random
import sys
import time
from pathlib import Path

from processes import measure

NEWS = Path(__file__).resolve().parents[2] / "shared/data/news/bbc_news_300w.jsonl"
SMALL, LARGER, GPT2 = (
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
)
CASES = [  # model, items, prompt tokens, new tokens
    (SMALL, 16, 24, 64),
    (SMALL, 16, 300, 64),
    (SMALL, 1000, 16, 16),
    (LARGER, 16, 24, 64),
    (LARGER, 16, 300, 32),
    (GPT2, 16, 24, 64),
    (GPT2, 16, 300, 64),
    (GPT2, 1000, 16, 16),
]


def prompts_for(name, items, length):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    articles = random.Random(0).sample(NEWS.read_text(encoding="utf-8").splitlines(), items)
    texts = [json.loads(article)["text"] for article in articles]
    return tokenizer, tokenizer.batch_decode(
        tokenizer(texts, truncation=True, max_length=length)["input_ids"]
    )


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def time_ours(name, items, length, new, defenses, rounds=1):
    """The best time under each defense, taking turns."""
    from inkshield.alignment import Resample
    from inkshield.engine import load_model
    from inkshield.watermarks import KGW, Gumbel

    stacks = {"none": None, "kgw": KGW("k"), "gumbel": Gumbel("k")}
    stacks["best of 4"] = [stacks["gumbel"], Resample(n=4, reward="random")]
    model, (_, prompts) = load_model(name, dtype="float32"), prompts_for(name, items, length)

    def generate(texts, defense, tokens):
        return lambda: model.generate(
            texts, stacks[defense], max_new_tokens=tokens, min_new_tokens=tokens, chat=False
        )

    for defense in defenses:
        generate(prompts[:2], defense, 2)()
    turns = [
        {defense: seconds(generate(prompts, defense, new)) for defense in defenses} for _ in range(rounds)
    ]
    return {defense: min(turn[defense] for turn in turns) for defense in defenses}


def time_peer(name, items, length, new):
    import torch
    from transformers import AutoModelForCausalLM, WatermarkingConfig

    from inkshield.engine.hardware import default_device

    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(default_device())
    tokenizer, prompts = prompts_for(name, items, length)
    tokenizer.pad_token = tokenizer.eos_token
    options = {"do_sample": True, "temperature": 0.7, "top_k": 0, "watermarking_config": WatermarkingConfig()}

    def generate(texts, size, tokens=new):
        for start in range(0, len(texts), size):
            inputs = tokenizer(texts[start : start + size], return_tensors="pt", padding=True).to(
                network.device
            )
            network.generate(**inputs, max_new_tokens=tokens, min_new_tokens=tokens, **options)

    generate(prompts[:2], 2, 2)
    # One batch of each size is enough to rank them.
    sizes = [size for size in ((8, 16) if items <= 16 else (32, 64, 128, 256)) if size <= items]
    trials = {size: seconds(lambda size=size: generate(prompts[:size], size)) for size in sizes}
    best = min(sizes, key=lambda size: trials[size] / size)
    return {
        "seconds": trials[best] if best == items else seconds(lambda: generate(prompts, best)),
        "batch": best,
    }


def time_products(name, items, length, new):
    """What the same work would take if it were only the packed matrix products, at batch 128."""
    import torch

    from inkshield.engine import load_model
    from inkshield.engine.packing import PackedLinear

    network = load_model(name, dtype="float32").network
    layers = [
        (layer, layer._packed.shape[1]) for layer in network.modules() if isinstance(layer, PackedLinear)
    ]

    def per_row(rows, layers):
        inputs = {width: torch.randn(rows, width) for _, width in layers}
        return (
            min(seconds(lambda: [layer(inputs[width]).shape for layer, width in layers]) for _ in range(5))
            / rows
        )

    return items * (new * per_row(128, layers) + (length - 1) * per_row(1024, layers[:-1]))


def in_process(function, *arguments):
    found = measure([sys.executable, __file__, "--worker", function.__name__, json.dumps(arguments)])
    return json.loads(found.output.splitlines()[-1]), found.peak_gb


def peer():
    print("| model | items | prompt + new tokens | KGW, ours | KGW, transformers (batch) | ratio |")
    for name, items, length, new in CASES:
        ours, our_peak = in_process(time_ours, name, items, length, new, ["kgw"])
        theirs, their_peak = in_process(time_peer, name, items, length, new)
        print(
            f"| {Path(name).name} | {items} | {length} + {new} | {ours['kgw']:.1f} s, {our_peak:.1f} GB "
            f"| {theirs['seconds']:.1f} s, {their_peak:.1f} GB ({theirs['batch']}) "
            f"| {theirs['seconds'] / ours['kgw']:.1f}x |",
            flush=True,
        )


def overhead():
    times, _ = in_process(time_ours, SMALL, 128, 8, 32, ["none", "kgw", "gumbel"], 3)
    for defense in ("kgw", "gumbel"):
        extra = times[defense] / times["none"] - 1
        print(f"{defense} costs {extra:+.1%} over plain sampling ({times['none']:.1f} s)")


def limit():
    case = (SMALL, 256, 24, 64)
    (ours, _), (products, _) = in_process(time_ours, *case, ["kgw"]), in_process(time_products, *case)
    print(f"To the cap: {ours['kgw']:.1f} s, {products / ours['kgw']:.0%} of the limit, {products:.1f} s")


def resample():
    times, peak = in_process(time_ours, SMALL, 64, 300, 64, ["gumbel", "best of 4"])
    one, four = times.values()
    print(f"Best of 4 takes {four:.1f} s, {four / one:.2f}x one sample ({one:.1f} s); peak {peak:.1f} GB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        print(json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))))
    else:
        parts = {part.__name__: part for part in (peer, overhead, limit, resample)}
        for part in sys.argv[1:] or parts:
            parts[part]()
