import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkshield.metrics import is_degenerate, repetition, words
from inkshield.metrics.text import word_spans

AWKWARD = list(" \n\x1c\xa0'’ʼ´-_ßİﬁ½™…=\u0338\u0301e")
spaced_text = st.text(st.characters(max_codepoint=0xDFF) | st.sampled_from(AWKWARD))


@given(spaced_text)
def test_words_equal_their_definition(text):
    folded = (c for c in unicodedata.normalize("NFKC", text).casefold() if c not in "'‘’ʼ")
    kept = "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in folded)
    # `regex` may know letters that this Python's Unicode tables do not.
    if all(unicodedata.category(c) != "Cn" for c in text):
        assert words(text) == kept.split()
    assert words(text, normalize=False) == text.split()


def test_only_unspaced_scripts_split_into_characters():
    assert words("GPT是ボート, น้ำ 한국어 사전") == ["gpt", "是", "ボ", "ー", "ト", "น้ํ", "า", "한국어", "사전"]
    assert words("Ok,你好。", normalize=False) == ["Ok,", "你", "好", "。"]


@given(st.text(st.characters() | st.sampled_from([*AWKWARD, *"漢ｶﾞ㍿น้ำㄱㅏ"])))
def test_there_is_a_span_for_every_word(text):
    spans = word_spans(text)
    assert len(spans) == len(words(text))
    for word, (start, end) in zip(words(text), spans, strict=True):
        assert word in words(text[start:end])


@pytest.mark.parametrize(
    ("output", "degenerate"),
    [
        ("", False),
        ("x" * 59, False),
        ("Well " + "xX" * 30, True),
        ("abcdefghijklmnopqrst" * 3, True),
        ("abcdefghijklmnopqrstu" * 3, False),
        ("a" + " \n" * 100 + "b", False),
        ("\ud800" * 60, True),
        ("老渔夫每天早晨都走到河边静静地看着水面上的雾慢慢散去。" * 3, True),
        ("They went to St. Ives. They went to St. Kitts. They went to St. Lucia.", False),
        ("They all went west. One left. They all went west. Two left. They all went west. None did.", True),
    ],
)
def test_degeneracy(output, degenerate):
    assert is_degenerate(output) is degenerate


@pytest.mark.parametrize(
    ("output", "share"), [("", 0), ("a b c d e f", 0), ("a b c d A B\nC D", 1 / 5), ("哈" * 13, 9 / 10)]
)
def test_repetition(output, share):
    assert repetition(output) == pytest.approx(share)
