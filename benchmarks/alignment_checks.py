"""Two error rates that resampling and its reports must keep, measured with no model.

python benchmarks/alignment_checks.py alarms   # changes called established, when keys have luck
python benchmarks/alignment_checks.py keys     # human text detected by a resampled watermark
"""

import argparse
import json
from pathlib import Path

import numpy as np

from inkshield.alignment import Resample
from inkshield.core import Stack
from inkshield.engine import load_model
from inkshield.reports.aggregate import ItemScores, difference
from inkshield.stats import wilson
from inkshield.watermarks import KGW, Gumbel

NEWS = Path(__file__).resolve().parents[2] / "shared" / "data" / "news" / "bbc_news_300w.jsonl"
RUNS, ITEMS, RATE, KEYS = 5_000, 400, 0.3, 1_000


def established(keys: int, luck: float, shift: float) -> tuple[float, float]:
    """The share of runs with an established change: judged by items alone, and over keys too.

    Each key moves the rate by a normal amount of deviation `luck`, and the scheme moves it by `shift`.
    """
    rng, ids, found = np.random.default_rng(1), [str(index) for index in range(ITEMS)], []
    for _ in range(RUNS):
        key_of = rng.integers(keys, size=ITEMS)
        chances = RATE + shift + rng.normal(0, luck, keys)[key_of]
        ours, theirs = (
            dict(zip(ids, (rng.random(ITEMS) < p).tolist(), strict=True)) for p in (chances, RATE)
        )
        marked, plain = ItemScores(ours, dict(zip(ids, key_of.tolist(), strict=True))), ItemScores(theirs)
        found.append(
            [difference(side, plain, (0, 1)).established for side in (marked.without_keys(), marked)]
        )
    return tuple(np.mean(found, axis=0))


def alarms() -> None:
    print("| keys | false alarms, items alone | false alarms, over keys | a 15-point rise is found |")
    for keys in (3, 10, 20, 100):
        naive, ours = established(keys, luck=0.1, shift=0)
        print(f"| {keys} | {naive:.1%} | {ours:.1%} | {established(keys, luck=0.1, shift=0.15)[1]:.0%} |")


def false_positives() -> None:
    tokenizer = load_model("HuggingFaceTB/SmolLM2-135M-Instruct").tokenizer
    texts = tokenizer.encode([json.loads(line)["text"] for line in NEWS.read_text().splitlines()[:KEYS]])
    for mark, n in [(Gumbel(), 2), (Gumbel(), 4), (Gumbel(double_randomized=True), 4), (KGW(), 4)]:
        stack = Stack((mark, Resample(n=n, reward="random")))
        pvalues = np.array(
            [stack.with_key(key).detect([ids[:200]])[0].pvalue for key, ids in enumerate(texts)]
        )
        for alpha in (0.01, 0.05):
            low, high = wilson(found := int((pvalues <= alpha).sum()), KEYS)
            print(f"{mark}, n={n}, alpha={alpha}: {found / KEYS:.1%} ({low:.1%} to {high:.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["alarms", "keys"])
    (alarms if parser.parse_args().what == "alarms" else false_positives)()
