import json

import pytest

from inkshield.watermarks import KGW, MCL, Gumbel, SynthID


@pytest.fixture(scope="module")
def unmarked(shared, small):
    with (shared / "data/news/bbc_news_300w.jsonl").open(encoding="utf-8") as news:
        article = json.loads(news.readline())["text"]
    book = (shared / "data/books/protected/dracula_345.txt").read_text(encoding="utf-8")[50_000:51_000]
    news, book = small.tokenizer.encode([article, book])
    return [news[:100], book[:100], news[:10], news[20:28] * 100]


@pytest.mark.parametrize(
    ("mark", "options"),
    [
        *((Gumbel(), {"test": test}) for test in ("trgof", "ars", "log", "indicator", "opt")),
        (Gumbel(), {"s": 1, "rule": "drop"}),
        (KGW(), {}),
        (KGW(window=0), {}),
        (MCL(), {}),
        (SynthID(table_size=2**16), {}),
    ],
    ids=str,
)
def test_few_of_a_thousand_keys_flag_unmarked_text(unmarked, mark, options):
    by_key = [mark.with_key(key).detect(unmarked, 0.01, **options) for key in range(1000)]
    counts = [sum(each.detected for each in found) for found in zip(*by_key, strict=True)]
    assert max(counts) <= 24
    assert counts[0] >= 2
