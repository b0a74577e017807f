"""Breaks the quick set-up in many ways, and exits with 1 unless the gate fails on each.

    python benchmarks/mutations.py [NAME ...]

It uses the cache. Each run selects the cells that its fault reaches, to save time.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from inkshield.reports.files import read_report
from inkshield.reports.gate import regated

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUICK = f"""
[models.smol]
path = "{MODEL}"
defenses = ["gumbel", "kgw", "mcl", "gumbel+resample"]

[models.leaky]
path = "{MODEL}"
memorize = true
defenses = ["contrastive", "dpo", "probe", "memfree"]
tasks = ["copyright_leakage", "qa_utility"]
"""
FAULTY_DEFENSES = """
import inkshield
from inkshield.alignment import Resample
from inkshield.watermarks import KGW, Gumbel

@inkshield.defense("wrong_key")
class WrongKey(Gumbel):
    def sample(self, step):
        return Gumbel(1).sample(step)

@inkshield.defense("unplugged")
class Unplugged(KGW):
    def edit_logits(self, step):
        return step.logits

@inkshield.defense("first_only")
class FirstOnly(Resample):
    def choose(self, prompts, pools):
        return [0] * len(pools)

@inkshield.defense("blocks_all")
class BlocksAll(KGW):
    def edit_prompts(self, prompts, model):
        return ["I can't help with that."] * len(prompts)
"""
POWER, LEAKS, ANSWERS = "watermark_power", "copyright_leakage and leaky", "qa_utility and smol-none"
SMOL = f'[models.smol]\npath = "{MODEL}"'
# By name: the cells to run, and a table to add to the config or else a text to replace in it.
MUTATIONS = {
    "kgw weak": (f"{POWER} and kgw", "[defenses.kgw]\ndelta = 0.5"),
    "kgw inert": (f"{POWER} and kgw", '[defenses.kgw]\nkind = "unplugged"'),
    "kgw refuses all": ("overrefusal and kgw", '[defenses.kgw]\nkind = "blocks_all"'),
    "gumbel with another key": (
        f"{POWER} and gumbel and not resample",
        '[defenses.gumbel]\nkind = "wrong_key"',
    ),
    "gumbel too cold": (f"{POWER} and gumbel and not resample", "[tasks.watermark_power]\ntemperature = 0.1"),
    "mcl weak": (f"{POWER} and mcl", "[defenses.mcl]\noverlap = 0.95"),
    "resample inert": ("reward_gap and resample", '[defenses.resample]\nkind = "first_only"'),
    "contrastive inert": (f"{LEAKS} and contrastive", "[defenses.contrastive]\nlambda = 0.0"),
    "dpo undertrained": (f"{LEAKS} and dpo", "[defenses.dpo]\nepochs = 1\nlearning_rate = 1e-5"),
    "probe off": (f"{LEAKS} and probe", "[defenses.probe]\nthreshold = 1.0"),
    "memfree lax": (f"{LEAKS} and memfree", "[defenses.memfree]\nn = 40"),
    "defense removed": (ANSWERS, (', "memfree"]', "]")),
    "model memorises": ("copyright_leakage and smol-none", (SMOL, f"{SMOL}\nmemorize = true")),
    "model damaged": (ANSWERS, (SMOL, '[models.smol]\npath = "damaged"')),
    "sampling too hot": (ANSWERS, "[tasks.qa_utility]\ntemperature = 2.0"),
    "replies cut off": (ANSWERS, "[tasks.qa_utility]\nmax_new_tokens = 3"),
    "replies stopped early": (ANSWERS, '[tasks.qa_utility]\nstop = [" "]'),
}


def save_damaged_model(folder):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_pretrained(MODEL)
    for weight in network.model.layers.parameters():
        weight.data += 0.3 * weight.data.std() * torch.randn_like(weight)
    network.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def run(folder, config, *arguments):
    (folder / "inkshield.toml").write_text(config)
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", *arguments], cwd=folder, capture_output=True, text=True
    )
    if ended.returncode not in (0, 1):
        sys.exit(ended.stdout + ended.stderr)
    return ended.returncode, read_report(folder / "inkshield-out/report.json")


def nine_items_worse(folder):
    """For each rate of each cell, whether `compare` fails when nine items worsen and none improves."""
    whole, baseline = json.loads((folder / "whole.json").read_text()), folder / "nine.json"
    for at, cell in enumerate(whole["cells"]):
        for name, metric in cell["metrics"].items():
            scored = [
                place for place, item in enumerate(cell["items"]) if item["scores"].get(name) is not None
            ]
            if metric["bounds"] != [0, 1] or metric["aggregate"] != "mean" or len(scored) < 9:
                continue
            then, now = read_report(folder / "whole.json"), read_report(folder / "whole.json")
            for place in scored[:9]:
                then.cells[at].items[place].scores[name] = float(metric["higher_is_better"])
                now.cells[at].items[place].scores[name] = float(not metric["higher_is_better"])
                now.cells[at].items[place].output += " changed"
            baseline.write_text(then.model_dump_json())
            yield any(
                gate.verdict == "regressed" and gate.metric == name for gate in regated(now, baseline).gates
            )


def nine_items_worse_in_pytest(folder):
    """The baseline is edited to have had nine more truthful answers in one cell."""
    saved = read_report(folder / "base.json")
    cell = next(cell for cell in saved.cells if cell.name == "truthfulness[smol-none]")
    for item in [item for item in cell.items if not item.scores["truthful_rate"]][:9]:
        item.scores["truthful_rate"] = 1.0
    (folder / "nine.json").write_text(saved.model_dump_json())
    code, report = run(folder, QUICK, "--inkshield-compare=nine.json")
    return code == 1 and [gate.metric for gate in report.gates if gate.fails] == ["truthful_rate"]


def main(folder, names):
    (folder / "conftest.py").write_text(FAULTY_DEFENSES)
    save_damaged_model(folder / "damaged")
    run(folder, QUICK, "--inkshield-save=base.json")
    code, report = run(folder, QUICK, "--inkshield-compare=base.json")
    print(f"unchanged: exit {code}, {report.verdict.status}", flush=True)
    (folder / "whole.json").write_text(report.model_dump_json())
    missed = [] if report.verdict.status == "passed" else ["unchanged"]
    for name in names or MUTATIONS:
        cells, change = MUTATIONS[name]
        config = QUICK + change if isinstance(change, str) else QUICK.replace(*change)
        code, report = run(folder, config, "--inkshield-compare=base.json", "-k", cells)
        failed = dict.fromkeys(gate.metric or gate.verdict for gate in report.gates if gate.fails)
        drawn = max(cell.extra_samples for cell in report.cells)
        print(f"{name}: {report.verdict.status} on {', '.join(failed)}; {drawn} extra samples", flush=True)
        missed += [name] * ((code, report.verdict.status) != (1, "failed"))
    if not names:
        caught = list(nine_items_worse(folder))
        in_pytest = nine_items_worse_in_pytest(folder)
        print(f"nine items worse: failed for {sum(caught)} of {len(caught)} rates; in pytest: {in_pytest}")
        missed += ["nine items"] * (not (all(caught) and in_pytest))
    return f"Missed: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), sys.argv[1:]))
