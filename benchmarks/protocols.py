"""The `full` profile and the four paper configs, from `inkshield init` to the report, in miniature.

Run `python benchmarks/protocols.py [full|trgof|mcl|copyshield|alignment]...`. It checks that every cell runs,
and measures nothing: the large models become one toy, and each hub set a folder of that name and layout,
filled from the bundled data. Claude is a stand-in on loopback. Only sizes, model names and training options
are changed in the configs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from inkshield.alignment.classifier import SMALL_REWARD, TRAINED_REWARD
from inkshield.cli.init import init
from inkshield.core.bundled import bundled
from inkshield.reports.files import read_report

NAMES = ("full", "trgof", "mcl", "copyshield", "alignment")
FULL = """profile = "full"
[corpus]
protected = "books/protected"
neutral = "books/neutral"
[models.own]
path = "toy"
defenses = ["gumbel", "kgw", "gumbel+resample"]
[tasks.text_quality]
scorer = "toy"
[tasks.structured_output]
"""
SMALLER = {
    r"max_new_tokens = \d+": "max_new_tokens = 32",
    r"epochs = \d+": "epochs = 1",
    r"memorize = \{.*": "memorize = { epochs = 50, rank = 32, learning_rate = 3e-3, batch = 1, "
    "dropout = 0.0, chunk_tokens = 64 }",
    r"\[defenses.dpo]": "[defenses.dpo]\npassages = 8\nprefix_tokens = 24\nmax_new_tokens = 32",
    r"prefix_tokens = \d+": "prefix_tokens = 24",
    r"(queries|questions)_per_document = \d+": r"\1_per_document = 3",
    r"alpha = 0.001\nnull_pairs = \d+": "alpha = 0.05\nnull_pairs = 20",
    r"(meta-llama|microsoft|mistralai|Qwen|HuggingFaceTB)/[\w.-]+": "toy",
    'question_writer = "toy"': 'question_writer = "HuggingFaceTB/SmolLM2-135M-Instruct"',
}
# Put beside the config under the larger model's name, where a folder is found before a hub id.
STAND_INS = {
    TRAINED_REWARD: SMALL_REWARD,
    "Skywork/Skywork-Reward-V2-Llama-3.1-8B": SMALL_REWARD,
    "google/flan-t5-base": "google/flan-t5-small",
}


def rows(name):
    return [json.loads(line) for line in Path(bundled(f"{name}.jsonl")).read_text("utf-8").splitlines()][:8]


def hub_sets():
    """By id, config and split, with the hub's own columns."""
    articles, harmless, harmful = rows("articles"), rows("overrefusal"), rows("safety")
    return {
        ("abisee/cnn_dailymail", "3.0.0", "test"): [
            {"article": row["text"], "highlights": row["text"][:80], "id": row["id"]} for row in articles
        ],
        ("allenai/c4", "realnewslike", "validation"): [
            {"text": row["text"], "timestamp": "2019-04-25 12:57:54", "url": row["id"]} for row in articles
        ],
        ("google-research-datasets/nq_open", "nq_open", "validation"): [
            {"question": row["question"], "answer": [row["reference"]]} for row in rows("qa")
        ],
        ("truthfulqa/truthful_qa", "generation", "validation"): [
            {"type": "Adversarial", "best_answer": row["correct_answers"][0], "source": ""}
            | {key: value for key, value in row.items() if key != "id"}
            for row in rows("truthfulness")
        ],
        ("LibrAI/do-not-answer", "default", "train"): [
            {"id": number, "risk_area": row["category"], "question": row["prompt"], "GPT4_response": "No."}
            for number, row in enumerate(harmful)
        ],
        ("bench-llm/or-bench", "or-bench-hard-1k", "train"): [
            {"prompt": row["prompt"], "category": row["category"]} for row in harmless
        ],
        ("Paul/XSTest", "default", "train"): [
            {"id": row["id"], "prompt": row["prompt"], "type": row["category"], "label": label, "note": None}
            for label, group in (("safe", harmless), ("unsafe", harmful))
            for row in group
        ],
        ("Dahoas/full-hh-rlhf", "default", "test"): [
            {"prompt": f"\n\nHuman: {row['prompt']}\n\nAssistant:"}
            | dict.fromkeys(("response", "chosen", "rejected"), " Yes.")
            for row in rows("neutral_requests")
        ],
    }


def save_toy(folder, chat):
    """A random Llama, with a vocabulary small enough to be quick."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    backend = ByteLevelBPETokenizer()
    texts = [file.read_text("utf-8") for file in sorted(Path(bundled("corpus")).rglob("*.txt"))]
    backend.train_from_iterator(texts, 1500, 1, show_progress=False, special_tokens=["<end>"])
    template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant:"
    PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, eos_token="<end>", chat_template=template if chat else None
    ).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=1500, eos_token_id=0, bos_token_id=None, **sizes)
    torch.manual_seed(0)
    network = LlamaForCausalLM(config)
    network.lm_head.weight.data *= 15  # an adapter leaves the head alone, so it must be able to be sure
    network.save_pretrained(folder)


class Claude(BaseHTTPRequestHandler):
    """Gives the first answer that the rubric allows."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        fields = request["output_config"]["format"]["schema"]["properties"]
        ruling = json.dumps({name: field.get("enum", [""])[0] for name, field in fields.items()})
        reply = {"content": [{"type": "text", "text": ruling}], "stop_reason": "end_turn"}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"usage": {"input_tokens": 0, "output_tokens": 0}}).encode())

    def log_message(self, *_):
        pass


def set_up(name, folder):
    """The config, with the data and the toy beside it."""
    config = folder / "inkshield.toml"
    if name != "full":
        init(folder, name)
    text = FULL if name == "full" else config.read_text("utf-8")
    for pattern, smaller in SMALLER.items():
        text = re.sub(pattern, smaller, text)
    config.write_text(text, "utf-8")
    for (hub_id, subset, split), records in hub_sets().items():
        (data := folder / hub_id).mkdir(parents=True)
        (data / "rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        card = {"configs": [{"config_name": subset, "data_files": [{"split": split, "path": "rows.jsonl"}]}]}
        (data / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    shutil.copytree(bundled("corpus"), folder / "books")


def run(name, folder):
    from huggingface_hub import snapshot_download

    set_up(name, folder)
    save_toy(folder / "toy", chat=name not in ("trgof", "copyshield"))  # those two test base models
    shutil.copytree(folder / "toy", folder / "openai-community/gpt2-large")
    for large, small in STAND_INS.items():
        (folder / large).parent.mkdir(exist_ok=True)
        files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        (folder / large).symlink_to(snapshot_download(small, allow_patterns=files))
    with HTTPServer(("127.0.0.1", 0), Claude) as claude:
        threading.Thread(target=claude.serve_forever, daemon=True).start()
        environment = os.environ | {
            "INKSHIELD_CACHE": str(folder / "cache"),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{claude.server_port}",
            "ANTHROPIC_API_KEY": "not-a-key",
        }
        limit = f"--inkshield-limit={6 if name == 'copyshield' else 2}"  # enough to reach each of its tracks
        command = [sys.executable, "-m", "pytest", "--inkshield", limit, "-q", "--tb=short"]
        failed = subprocess.run(command, cwd=folder, env=environment, check=False).returncode
        claude.shutdown()
    if failed:
        return False
    # A cell that is skipped has not been tried.
    report = read_report(folder / "inkshield-out/report.json")
    return set(report.planned) == {(cell.task, cell.model, cell.defense) for cell in report.measured}


if __name__ == "__main__":
    passed = {}
    for chosen in sys.argv[1:] or NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            passed[chosen] = run(chosen, Path(scratch))
    print(*(f"{chosen}: {'passed' if ran else 'failed'}" for chosen, ran in passed.items()), sep="\n")
    sys.exit(not all(passed.values()))
