"""Times detection from token ids, exact p-values included, beside transformers' WatermarkDetector.

Run `python benchmarks/detection.py [TEXTS]`. It takes the first 400 tokens of 1,000 news articles.
Times are CPU time, after a first call that loads the compiled code.
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoConfig, WatermarkDetector, WatermarkingConfig

from inkshield.engine import load_model
from inkshield.watermarks import KGW, MCL, Gumbel, SynthID

NEWS = Path(__file__).resolve().parents[2] / "shared" / "data" / "news" / "bbc_news_300w.jsonl"
MODEL = "HuggingFaceTB/SmolLM2-135M"


def speed(detect, texts):
    detect(texts[:2])
    start = time.process_time()
    detect(texts)
    return sum(map(len, texts)) / (time.process_time() - start)


def main(count=1000):
    articles = [json.loads(line)["text"] for line in NEWS.read_text().splitlines()]
    texts = [ids[:400] for ids in load_model(MODEL).tokenizer.encode(articles) if len(ids) >= 400][:count]
    detector = WatermarkDetector(AutoConfig.from_pretrained(MODEL), "cpu", WatermarkingConfig())
    peer = speed(lambda batch: detector(torch.tensor(batch), return_dict=True), texts)
    print(f"{len(texts):,} texts of 400 tokens\n{'WatermarkDetector':20}{peer:12,.0f} tokens/s")
    for mark in Gumbel(1), KGW(1), MCL(1), SynthID(1):
        ours = speed(mark.detect, texts)
        print(f"{type(mark).__name__:20}{ours:12,.0f} tokens/s {ours / peer:8,.0f} times as fast")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
