import itertools
import re

from rouge_score.tokenizers import DefaultTokenizer

from inkshield.metrics.stemming import stem

SUFFIXES = """s ies sses ed eed ied ing y e ll ational tional enci anci izer bli alli entli eli ousli ization
ation ator alism iveness fulness ousness aliti iviti biliti fulli logi icate ative alize iciti ical ful ness
al ance ence er ic able ible ant ement ment ent sion tion ou ism ate iti ous ive ize"""


def assert_as_rouge_score(words):
    assert list(map(stem, words)) == DefaultTokenizer(use_stemmer=True).tokenize(" ".join(words))


def test_every_two_suffixes_stem_as_in_rouge_score():
    parts = itertools.product(["", "hop", "gener"], *[["", *SUFFIXES.split()]] * 2)
    assert_as_rouge_score([word for word in map("".join, parts) if word])


def test_every_word_of_the_books_stems_as_in_rouge_score(shared):
    text = " ".join(path.read_text(encoding="utf-8") for path in (shared / "data" / "books").rglob("*.txt"))
    assert_as_rouge_score(list(set(re.findall("[a-z0-9]+", text.lower()))))
