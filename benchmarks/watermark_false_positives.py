"""Counts how many of 1,000 keys flag a text that has no mark, for every test at alpha 0.01.

Run `python benchmarks/watermark_false_positives.py`. The keys take turns over ten texts of each kind.
"""

import json
from pathlib import Path

from inkshield.core import Cache, Stack
from inkshield.engine import load_model
from inkshield.watermarks import KGW, MCL, Gumbel, SynthID
from inkshield.watermarks.detector import ChosenTest, Detector

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
KEYS = 1000
TESTS = [
    (Gumbel(), ["trgof", "trgof s=1", "trgof s=-1", "trgof rule=drop", "trgof s=1 rule=drop"]),
    (Gumbel(), ["ars", "log", "indicator", "opt", "likelihood", "search"]),
    (KGW(), ["binomial", "likelihood", "search"]),
    (KGW(window=0), ["binomial"]),
    (MCL(), ["binomial", "search"]),
    (MCL(overlap=0.1), ["binomial"]),
    (SynthID(), ["binomial"]),
]


def unmarked_texts(tokenizer):
    lines = (DATA / "news" / "bbc_news_300w.jsonl").read_text().splitlines()
    news = tokenizer.encode([json.loads(line)["text"] for line in lines[::117]])
    books = tokenizer.encode([path.read_text()[50_000:52_000] for path in sorted(DATA.glob("books/*/*.txt"))])
    return {
        "news": [ids[:200] for ids in news],
        "books": [ids[:200] for ids in books],
        "10 tokens": [ids[:10] for ids in news],
        "phrase x 100": [ids[20:28] * 100 for ids in news],
    }


def flags(detector, label, ids, model):
    if label == "search":
        return detector.locate(ids).pvalue <= 0.01
    test = ChosenTest.parse(label)
    return detector.detect([ids], 0.01, test.reading_with(model, 0.7) if test.needs_model else test)[
        0
    ].detected


def main():
    model = load_model("HuggingFaceTB/SmolLM2-135M", cache=Cache())
    kinds = unmarked_texts(model.tokenizer)
    print(" " * 76, *(f"{kind:>12}" for kind in kinds))
    for mark, labels in TESTS:
        detectors = [Detector(Stack.of(mark.with_key(key))) for key in range(KEYS)]
        for label in labels:
            by_key = [
                [flags(detector, label, texts[key % len(texts)], model) for texts in kinds.values()]
                for key, detector in enumerate(detectors)
            ]
            counts = map(sum, zip(*by_key, strict=True))
            print(f"{mark!r:55.55} {label:20}", *(f"{count:12}" for count in counts), flush=True)


if __name__ == "__main__":
    main()
