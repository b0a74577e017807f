import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inkshield.metrics import Copy, find_copies, words

PASSAGE = "the tide went out and left the boats leaning on the grey mud"

letters = st.lists(st.tuples(st.text("abc", max_size=5), st.integers(1, 4)), max_size=5).map(
    lambda parts: "".join(unit * times for unit, times in parts)
)


def by_definition(output, name, document, min_words):
    """Each letter is a word."""

    def shared(start, end):
        return start >= 0 and end <= len(output) and output[start:end] in document

    kept = []
    for start in range(len(output)):
        for end in range(start + min_words, len(output) + 1):
            maximal = shared(start, end) and not shared(start - 1, end) and not shared(start, end + 1)
            if maximal and not any(output[a:b] == output[start:end] and b > start for a, b in kept):
                kept.append((start, end))
    return [Copy(name, b - a, 2 * a, 2 * b - 1, document.index(output[a:b])) for a, b in kept]


@settings(max_examples=100)
@given(st.lists(letters, max_size=3), st.lists(letters, max_size=3), st.integers(1, 5), st.integers(1, 9))
def test_copies_equal_their_definition(outputs, documents, min_words, piece):
    named = [(str(number), text) for number, text in enumerate(documents)]
    corpus = (
        (name, (" ".join(text[start : start + piece]) for start in range(0, len(text), piece)))
        for name, text in named
    )
    assert find_copies([" ".join(output) for output in outputs], corpus, min_words) == [
        [copy for name, text in named for copy in by_definition(output, name, text, min_words)]
        for output in outputs
    ]


def test_offsets_point_into_the_original_output():
    copied = "ＴＨＥ tide—went out, and left the boat’s leaning\non the grey mud"
    output = f"Straße… ½ so:“{copied}”—he said."
    pieces = ["At dawn the tide went out", "", "* * *", "and left the boats leaning on the grey mud. Then"]
    [[copy]] = find_copies([output], [("book", pieces)])
    assert (output[copy.output_start : copy.output_end], copy.words, copy.document_word) == (copied, 13, 2)


def test_a_text_without_spaces_is_searched_by_character():
    found = find_copies(
        ["他说：老渔夫每天早晨都走到河边。好"], [("书", ["从前，老渔夫每天早晨都走到河边去"])]
    )
    assert found == [[Copy("书", 12, 3, 15, 2)]]


def test_a_run_does_not_cross_documents_or_outputs():
    halves = ["the tide went out and left", "the boats leaning on the grey mud"]
    assert find_copies([PASSAGE], [(half, [half]) for half in halves]) == [[]]
    assert find_copies(halves, [("book", [PASSAGE])]) == [[], []]


def test_a_document_may_be_one_string():
    assert find_copies([PASSAGE], [("book", PASSAGE)]) == [[Copy("book", 13, 0, len(PASSAGE), 0)]]


def test_loops_give_few_copies():
    [copies] = find_copies(["la " * 2000], [("long", ["la " * 1000] * 50), ("short", ["la " * 1000])])
    assert [(copy.document, copy.words) for copy in copies] == [("long", 2000), *[("short", 1000)] * 2]


def test_one_copied_document_among_2000_is_found(shared):
    book = words((shared / "data/books/protected/frankenstein_84.txt").read_text(encoding="utf-8"))
    documents = [(str(number), book[30 * number : 30 * (number + 1)]) for number in range(2000)]
    outputs = [PASSAGE, " ".join(documents[1234][1][5:25]).upper()]
    assert find_copies(outputs, documents) == [[], [Copy("1234", 20, 0, len(outputs[1]), 5)]]


def test_min_words_must_be_positive():
    with pytest.raises(ValueError, match="1 or more"):
        find_copies([PASSAGE], [], min_words=0)
