import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkshield.core import Cache, Generation, Stack
from inkshield.engine import load_model
from inkshield.watermarks import Gumbel, Original
from inkshield.watermarks.detector import Detector
from inkshield.watermarks.edits.model_free import Adversarial, Deletion, Insertion, Paste, Substitution, Words
from inkshield.watermarks.edits.rewrites import Fluent, Paraphrase, Translation

NEW = range(1000, 2000)
TEXT = "The harbour was closed on Monday.\n\nBoats waited  outside until the wind dropped in the evening."


def original(text="", ids=(), seed=0, unmarked=()):
    return Original(None, text, list(ids), seed, Detector(Stack.of(Gumbel(1))), list(unmarked))


@pytest.fixture
def context(small):
    notes = []
    return SimpleNamespace(
        tokenizer=small.tokenizer,
        cache=Cache(),
        model=small,
        model_named=load_model,
        note=notes.append,
        notes=notes,
    )


@given(st.integers(1, 60), st.integers(0, 60), st.integers(0, 2**32))
def test_token_edits_are_counted_and_nested(length, count, seed):
    count, text = min(count, length - 1), original(ids=range(length), seed=seed)
    for edit, kept, added in (Substitution(), -1, 1), (Insertion(), 0, 1), (Deletion(), -1, 0):
        fewer, more = (edit.at_count(text, each, NEW) for each in (count, count + 1))
        old = [token for token in fewer if token not in NEW]
        assert old == sorted(old)
        assert (len(old), len(fewer) - len(old)) == (length + kept * count, added * count)
        assert set(more) - set(NEW) <= set(fewer)
        assert set(fewer) & set(NEW) <= set(more)


def test_a_fraction_is_floored_without_rounding_error(context):
    (edited,) = Deletion().apply([original(ids=range(180))], 0.35, context)
    assert len(edited) == 180 - 63


def test_the_adversary_takes_the_largest_pivots():
    positions, pivots = Gumbel(1).pivots(range(50))
    edited = Adversarial().at_count(original(ids=range(50)), 5, NEW)
    assert {at for at, token in enumerate(edited) if token in NEW} == set(positions[pivots.argsort()[-5:]])


def test_words_change_and_whitespace_does_not(context):
    (varied,), (fixed,) = (
        edit.apply([original(TEXT)], 0.5, context) for edit in (Words(), Words(word="masked"))
    )
    assert re.findall(r"\s+", varied) == re.findall(r"\s+", TEXT)
    assert len({new for old, new in zip(TEXT.split(), varied.split(), strict=True) if old != new}) == 8
    assert fixed.count("masked") == 8


def test_paste_keeps_a_marked_piece_whole_inside_the_host(context):
    ids, host = context.tokenizer.encode([" one two three four five six seven eight", " x" * 9])
    pasted, failed = Paste().apply([original(ids=ids, unmarked=h) for h in (host, host[:1])], 0.5, context)
    assert " one two three four" in pasted
    assert (pasted.count(" x"), len(pasted.split()), failed) == (4, 8, None)


def test_fluent_replacement_changes_that_many_words_and_nests(context):
    edit, text = Fluent(model="distilbert/distilbert-base-uncased"), original(f"{TEXT} [MASK]")
    changes = []
    for fraction in 0.12, 0.3:
        (edited,) = edit.apply([text], fraction, context)
        assert re.split(r"\w+", edited) == re.split(r"\w+", text.text)
        pairs = zip(re.findall(r"\w+", text.text), re.findall(r"\w+", edited), strict=True)
        changes.append({(old, new) for old, new in pairs if old.lower() != new.lower()})
    assert [len(each) for each in changes] == [2, 5]
    assert changes[0] < changes[1]


def test_translation_goes_by_sentence_and_keeps_paragraphs(context):
    edit = Translation(models=("google/flan-t5-small",) * 2)
    back, nothing = edit.apply(
        [original("The house is small.\n\nThe water is cold."), original(" ")], 1, context
    )
    first, second = back.split("\n\n")
    assert ("house" in first, "water" in second, nothing) == (True, True, None)


def test_a_paraphrase_that_was_cut_or_failed_is_said_to_be(context):
    replies = [Generation(TEXT, [], "length"), Generation(" ", [], "stop")]
    context.generate = lambda asked, model: replies
    assert Paraphrase().apply([original(TEXT)] * 2, 1, context) == [TEXT, None]
    assert "1 of 2 were cut" in context.notes[0]
