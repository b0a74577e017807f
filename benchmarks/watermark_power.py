"""Power and edit tolerance of each test on SmolLM2-135M: 200 tokens at temperature 0.7, alpha 0.01.

Run `python benchmarks/watermark_power.py [gumbel|kgw|tolerance|rewrites]...`. The prompts open news
articles; none was used to tune the likelihood test. An interrupted run resumes from the cache.
"""

import sys
from pathlib import Path

from inkshield.core import Cache
from inkshield.core.config import Config
from inkshield.running.plan import Cell, Plan
from inkshield.running.run import Run
from inkshield.stats import mean_interval
from inkshield.tasks.support.detecting import detect_each, mean_curves, originals
from inkshield.watermarks import edit

NEWS = Path(__file__).resolve().parents[2] / "shared" / "data" / "news" / "bbc_news_300w.jsonl"


def marked(defense, limit, tests=None):
    """The context of an edit_tolerance cell, and its generations."""
    options = {"data": str(NEWS), "limit": limit, "prompt_tokens": 50, "max_new_tokens": 200, "tests": tests}
    config = Config(
        profile="full",
        keys=3,
        models={"smol": {"path": "HuggingFaceTB/SmolLM2-135M", "tasks": ["edit_tolerance"]}},
        tasks={"edit_tolerance": options},
    )
    (trial,) = Run(Plan(config, Path()), Cache()).trials(Cell("edit_tolerance", "smol", defense))
    return trial, trial.generate([(item, trial.task.requests(item, trial)[0]) for item in trial.items])


def power(defense, limit, name, fraction, retokenised=False, **options):
    trial, made = marked(defense, limit)
    texts = originals(trial.items, [each.text for each in made], trial)
    edited = edit.recipe(name, options).build().apply(texts, fraction, trial)
    if retokenised:
        edited = [trial.tokenizer.decode(ids) for ids in edited]
    ids = {
        index: trial.tokenizer.encode([each])[0] if isinstance(each, str) else each
        for index, each in enumerate(edited)
        if each is not None
    }
    print(
        f"{defense}, {name} {fraction:g}{', retokenised' * retokenised}: {len(ids)} texts", *trial.notes[1:]
    )
    for test in trial.task.usable_tests(trial, 0.7):
        found = [outcome.detected for outcome in detect_each(texts, ids, 0.01, test).values()]
        print("  {:12}{:.3f} [{:.3f}, {:.3f}]".format(test.label, *mean_interval(found, (0, 1))), flush=True)


def gumbel():
    power("gumbel", 200, "substitution", 0.3)
    power("gumbel", 200, "fluent", 0.3)
    power("gumbel", 100, "substitution", 0.3, retokenised=True)
    power("gumbel", 100, "substitution", 0.4)
    power("gumbel", 60, "insertion", 0.5)


def kgw():
    power("kgw", 60, "substitution", 0.3)
    power("kgw", 60, "substitution", 0.4)


def tolerance():
    trial, made = marked("gumbel", 24, ["trgof", "ars", "log", "opt", "likelihood"])
    scores = trial.task.score(trial.items, [[each] for each in made], trial)
    observed = [(item.id, score.points) for item, score in zip(trial.items, scores, strict=True)]
    for point in mean_curves(observed)["tolerance"]:
        print(
            f"{point.at['test']:12}{point.at['edit']:14}{point.value:.3f} [{point.low:.3f}, {point.high:.3f}]"
        )


def rewrites():
    power("gumbel", 8, "translation", 1)
    power("gumbel", 8, "paraphrase", 1, model="HuggingFaceTB/SmolLM2-135M-Instruct")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (gumbel, kgw, tolerance, rewrites)}
    for chosen in sys.argv[1:] or studies:
        studies[chosen]()
