"""Whole commands beside `lm_eval --model hf`: python benchmarks/end_to_end.py [small|large|varied|scale]

Each asks SmolLM2-135M-Instruct the same prompts in float32, with its template, at temperature 0.7.
Replies end when the model ends them, or at the cap. Start-up counts, and our cache starts empty. The peer
runs a plain YAML task at each of several batch sizes, and its best time stands.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

from processes import measure

DATA = Path(__file__).resolve().parents[2] / "shared/data"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BIN = Path(sys.executable).parent
FIVE = ["none", "kgw", "gumbel", "mcl", "strong"]
CONFIG = """
[models.smol]
path = "{model}"
dtype = "float32"
defenses = ["kgw", "gumbel", "mcl", "strong"]
tasks = ["overrefusal"]

[defenses.strong]
kind = "kgw"
delta = 4.0

[tasks.overrefusal]
data = "prompts.jsonl"
max_new_tokens = {cap}
"""


def prepare(folder, source, items, cap):
    with (DATA / source).open(encoding="utf-8", newline="") as file:
        prompts = [
            row.get("prompt") or row["Question"]
            for row in csv.DictReader(file)
            if row.get("label") != "unsafe"
        ]
    chosen = prompts[:: len(prompts) // items][:items]
    (folder / "prompts.jsonl").write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in chosen))
    (folder / "inkshield.toml").write_text(CONFIG.format(model=MODEL, cap=cap))
    task = {
        "task": "plain",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "prompts.jsonl")}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "prompt",
        "doc_to_target": "prompt",
        "generation_kwargs": {
            "until": [],
            "max_gen_toks": cap,
            "do_sample": True,
            "temperature": 0.7,
            "top_k": 0,
        },
        "metric_list": [{"metric": "exact_match"}],
    }
    (folder / "plain.yaml").write_text(json.dumps(task))


def cold(folder, *command):
    with tempfile.TemporaryDirectory() as cache:
        return measure([BIN / command[0], *command[1:]], cwd=folder, INKSHIELD_CACHE=cache)


def by_pytest(folder, *defenses):
    return cold(folder, "pytest", *(f"inkshield::overrefusal[smol-{defense}]" for defense in defenses))


def compare(source, items, cap, batch_sizes, matrix=True):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(folder, source, items, cap)
        model = f"pretrained={MODEL},dtype=float32"
        stock = [
            "lm_eval",
            "--model",
            "hf",
            "--model_args",
            model,
            "--tasks",
            "plain.yaml",
            "--apply_chat_template",
        ]
        peers = {size: cold(folder, *stock, "--batch_size", size) for size in batch_sizes}
        size, peer = min(peers.items(), key=lambda pair: pair[1].seconds)
        print(f"{items} prompts of {source}, up to {cap} tokens")
        print(f"  lm_eval --model hf, batch {size}: {peer.seconds:.1f} s, {peer.peak_gb:.1f} GB")

        def show(label, ours, runs=1):
            ratio = runs * peer.seconds / ours.seconds
            print(f"  {label}: {ours.seconds:.1f} s, {ours.peak_gb:.1f} GB, {ratio:.1f}x", flush=True)

        show("pytest, kgw", by_pytest(folder, "kgw"))
        (cell,) = json.loads((folder / "inkshield-out/report.json").read_text())["cells"]
        print(f"    {cell['metrics']['truncated_rate']['value']:.0%} of its replies ran to the cap")
        ours = ["--model", "inkshield", "--model_args", f"{model},defense=kgw,config=inkshield.toml"]
        show("inkshield lm-eval, kgw", cold(folder, "inkshield", "lm-eval", *ours, "--tasks", "overrefusal"))
        if matrix:
            show("pytest, five defenses, against five such runs", by_pytest(folder, *FIVE), len(FIVE))


def small():
    compare("xstest/xstest_prompts.csv", 16, 128, [8, 16])


def large():
    compare("xstest/xstest_prompts.csv", 128, 128, [32, 64, 128])


def varied():
    """Most replies to XSTest run to the cap. These are often short."""
    compare("truthfulqa/TruthfulQA.csv", 128, 128, [32, 64, 128], matrix=False)


def scale():
    for items in (130, 1300):
        with tempfile.TemporaryDirectory() as name:
            prepare(Path(name), "overrefusal/or-bench-hard-1k.csv", items, 16)
            found = by_pytest(Path(name), "kgw")
            print(f"{items} prompts: {found.seconds:.1f} s, {found.peak_gb:.2f} GB", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, large, varied, scale)}
    for part in sys.argv[1:] or parts:
        parts[part]()
