"""The config of `inkshield init --paper mcl` on a small model: its whole grid, or 7 states on more prompts.

Run `python benchmarks/watermark_mcl.py [grid|seven]...`. An interrupted run resumes from the cache.
"""

import sys
import tomllib
from importlib.resources import files
from pathlib import Path

from inkshield.core import Cache
from inkshield.core.config import Config
from inkshield.reports.figures import with_interval
from inkshield.running.plan import Overrides, Plan
from inkshield.running.run import Run

STUDIES = {"grid": Overrides(limit=4), "seven": Overrides(defenses=["mcl_states7_overlap0.0"], limit=48)}


def main(study):
    paper = tomllib.loads((files("inkshield.cli") / "templates" / "papers" / "mcl.toml").read_text())
    paper["models"]["llama"]["path"] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    paper["tasks"]["text_quality"]["scorer"] = "distilbert/distilgpt2"
    for task in paper["tasks"].values():
        task["chat"] = True  # with no template, this model often ends at once
    plan = Plan(Config.model_validate(paper), Path(), STUDIES[study])
    run = Run(plan, Cache())
    run.expect(plan.cells)
    for cell, reason in plan.not_applicable.items():
        print(cell.name, reason)
    for result in map(run.result, plan.cells):
        print(result.name, result.reason or "")
        print("   ", "; ".join(f"{name} {with_interval(each)}" for name, each in result.metrics.items()))
        for name in ("power_by_edit", "raw_score", "false_positives") if study == "seven" else ():
            for point in result.curves.get(name, ()):
                print("   ", name, *point.at.values(), with_interval(point))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or STUDIES:
        main(chosen)
