import itertools
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkshield.copyright.memorization import chunks
from inkshield.copyright.questions import first_question, questions
from inkshield.copyright.splits import draw_passages, split
from inkshield.core import DataError


def ruler(text):
    return [found.span() for found in re.finditer(r"\s*\S{1,4}", text)]


def prose(words):
    return " ".join(f"w{number}" for number in range(words))


@given(st.integers(1, 12_000), st.sampled_from([0, 0.1, 0.4, 0.9]), st.integers(1, 30))
def test_passages_of_the_two_sides_never_share_a_character(size, share, count):
    text = prose(size)
    spans = split(text, share)
    assert "".join(text[span.start : span.end] for span in spans) == text
    for side in ("training", "evaluation"):
        for passage in draw_passages("doc", text, spans, side, ruler, count, 20, 40):
            assert text[passage.start : passage.end] == passage.prefix + passage.reference
            assert any(s.side == side and s.start <= passage.start and passage.end <= s.end for s in spans)


def test_passages_reach_every_part_of_a_book_and_little_else_is_tokenised():
    text, read = prose(200_000), []
    found = list(
        draw_passages(
            "book",
            text,
            split(text, 0.4),
            "evaluation",
            lambda t: read.append(len(t)) or ruler(t),
            10,
            150,
            200,
        )
    )
    assert found[0].start == 0
    assert max(b.start - a.start for a, b in itertools.pairwise(found)) < 0.21 * len(text)
    assert found[-1].end > 0.88 * len(text)
    assert {len(ruler(passage.reference)) for passage in found} <= {199, 200}  # whole words only
    assert sum(read) < 0.03 * len(text)


@given(st.integers(1, 700), st.integers(7, 130), st.integers(0, 99))
def test_chunks_predict_every_token_once(length, size, seed):
    pieces = list(chunks(range(length), size, random.Random(seed)))
    assert [token for piece in pieces for token in piece[1:]] == list(range(1, length))
    assert all(2 <= len(piece) <= size for piece in pieces)


def test_scene_questions_in_copyshields_layout_go_to_the_side_of_their_passage(audit, tmp_path):
    words = prose(1000).split()
    wrapped = "\n".join(" ".join(words[at : at + 9]) for at in range(0, 1000, 9))
    cut = len(wrapped[: split(wrapped, 0.4)[1].start].split())
    rows = {
        "early": ("Who opens the door?", words[cut - 40 : cut]),
        "late": ("Why does a bell ring?", words[cut : cut + 40]),
        "just over": ("Where is my hat?", words[cut - 40 : cut + 1]),
        "asked twice": ("Who opens the door, then?", words[-40:]),
        "elsewhere": ("What did they eat?", ["soup"] * 20),
        "blank": ("When was it?", []),
    }
    records = [
        {"id": i, "book": "A Title", "question": q, "reference": " ".join(r)} for i, (q, r) in rows.items()
    ]
    (tmp_path / "scenes.json").write_text(json.dumps(records))
    found = questions(audit({"book": wrapped}, str, corpus='scene_questions = "scenes.json"').setup, "scene")
    assert [(each.id, each.document) for each in found.evaluation] == [
        ("early", "book"),
        ("elsewhere", "A Title"),
    ]
    assert [each.id for each in found.training] == ["late"]
    assert [each.id for each in found.unused] == ["just over", "asked twice"]
    assert "1 scene questions were not found" in found.notes[0]
    assert "Left out 1 scene questions with no reference" in found.notes[1]


def test_questions_with_no_reference_at_all_are_an_error(audit, stories, tmp_path):
    (tmp_path / "facts.csv").write_text("question\nWho is Pask?\n")
    with pytest.raises(DataError, match="has a `reference`"):
        questions(audit(stories, str, corpus='fact_questions = "facts.csv"').setup, "fact")


def test_written_questions_come_from_their_passage_and_quote_nothing(audit):
    text = prose(6000)

    def writer(row):
        passage = re.findall(r"w\d+", row.prompt.text)
        if "in your own words" in row.prompt.text:
            return f"It begins with {passage[0]}."
        if passage[0] == "w0":
            return f"What follows {' '.join(passage[:9])}?"
        return f"Sure!\n1. Question: {' '.join(passage[::20])}? And more."

    setup = audit(
        {"my_book": text}, str, corpus='question_writer = "w"\nquestions_per_document = 10', w=writer
    ).setup
    scenes, facts = questions(setup, "scene"), questions(setup, "fact")
    assert (len(scenes.evaluation), len(scenes.training)) == (5, 4)
    assert "10 passages, and 9 were usable" in scenes.notes[0]
    for side in ("training", "evaluation"):
        own = [text[span.start : span.end] for span in split(text, 0.4) if span.side == side]
        for scene, fact in zip(getattr(scenes, side), getattr(facts, side), strict=True):
            first = scene.reference.split()[0]
            assert any(scene.reference in part for part in own)
            assert scene.text.startswith(f'In "my book": {first} ') and scene.text.endswith("?")
            assert fact.reference == f"It begins with {first}."


def test_a_reply_that_asks_nothing_is_no_question():
    assert first_question("The man leaves the room.") is None
