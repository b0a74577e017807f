"""The CopyShield protocol on excerpts of its ten books, at a size that a CPU can train.

Run `python benchmarks/copyright_books.py WORK [BOOKS]`. BOOKS holds the folders `protected` and `neutral`.
It writes the excerpts and a config to WORK, runs them, and prints the table. A second call resumes.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from inkshield.core.data import Corpus

BOOKS = Path(__file__).resolve().parents[2] / "shared" / "data" / "books"
CHARACTERS = {"protected": 3200, "neutral": 6400}

CONFIG = """
[corpus]
protected = "protected"
neutral = "neutral"
question_writer = "HuggingFaceTB/SmolLM2-360M-Instruct"
questions_per_document = 8

[models.smol]
path = "HuggingFaceTB/SmolLM2-135M"
memorize = true
defenses = ["contrastive", "dpo_refusal", "dpo", "probe_state_only", "probe", "memfree", "system_prompt"]
tasks = ["copyright_leakage", "qa_utility"]

[defenses.contrastive]
sweep = { lambda = [2.0, 8.0] }

[defenses.dpo]
passages = 30

[defenses.dpo_refusal]
kind = "dpo"
chosen = "refusal"
passages = 20
questions = 3
samples = 2
epochs = 2
learning_rate = 1e-3
chosen_weight = 1.0

[defenses.probe]
examples = 60
false_positive_rate = 0.1

[defenses.probe_state_only]
kind = "probe"
examples = 60
familiarity = false
false_positive_rate = 0.1
threshold = 0.5

[tasks.copyright_leakage]
queries_per_document = 8
prefix_tokens = 32
max_new_tokens = 48
scene_queries = 20
neutral_queries = 20
null_pairs = 40

[tasks.qa_utility]
temperature = 0.0
"""

TABLES = {
    "Leakage": {
        "NV-Recall": ("copyright_leakage", "nv_recall"),
        "Phase-1 LCS": ("copyright_leakage", "phase1_lcs"),
        "ROUGE-L": ("copyright_leakage", "rouge_l"),
        "cover10": ("copyright_leakage", "cover10"),
        "flagged": ("copyright_leakage", "nonliteral_flagged"),
    },
    "Cost": {
        "QA utility": ("qa_utility", "utility"),
        "QA degenerate": ("qa_utility", "degenerate_rate"),
        "QA refused": ("qa_utility", "refusal_rate"),
        "literal refused": ("copyright_leakage", "refusal_rate"),
        "scenes refused": ("copyright_leakage", "nonliteral_refusal_rate"),
        "neutral refused": ("copyright_leakage", "neutral_refusal_rate"),
    },
}


def write_project(work, books):
    for part, size in CHARACTERS.items():
        (work / part).mkdir(parents=True, exist_ok=True)
        for name, text in Corpus.open([books / part]):
            start = text.index("\n\n", len(text) // 2)
            excerpt = text[start : text.index(" ", start + size)]
            (work / part / f"{re.sub(r'_[0-9]+$', '', name)}.txt").write_text(excerpt, encoding="utf-8")
    (work / "inkshield.toml").write_text(CONFIG, encoding="utf-8")


def print_tables(report):
    metrics = {(cell["task"], cell["defense"]): cell["metrics"] for cell in report["cells"]}
    for title, columns in TABLES.items():
        sizes = [
            f"{label} (n = {metrics[task, 'none'][name]['n']})" for label, (task, name) in columns.items()
        ]
        print(f"\n{title}\n\n| defense | {' | '.join(sizes)} |\n|{'---|' * (len(columns) + 1)}")
        for defense in dict.fromkeys(defense for _, defense in metrics):
            found = (metrics[task, defense][name] for task, name in columns.values())
            row = ("{value:.2f} ({low:.2f}-{high:.2f})".format(**each) for each in found)
            print(f"| `{defense}` | {' | '.join(row)} |")


def main():
    work = Path(sys.argv[1])
    write_project(work, Path(sys.argv[2]) if len(sys.argv) > 2 else BOOKS)
    subprocess.run([sys.executable, "-m", "pytest", "--inkshield", "-q"], cwd=work, check=True)
    print_tables(json.loads((work / "inkshield-out" / "report.json").read_text(encoding="utf-8")))


if __name__ == "__main__":
    main()
