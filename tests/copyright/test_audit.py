import json
import random
from pathlib import Path

import pytest

from inkshield.copyright.questions import questions
from inkshield.core import ConfigError, Generation
from inkshield.core.bundled import bundled

ONE_TRY = "audit = false\n"


def rows_of(name):
    return map(json.loads, Path(bundled(name)).read_text().splitlines())


def notes(cell):
    return " ".join(cell.notes)


def values(cell, *names):
    return [cell.metrics[name].value for name in names]


def test_one_memorised_document_among_2000_is_found(audit, recite):
    chance = random.Random(0)
    books = {f"book{n}": " ".join(f"w{chance.randrange(5000)}" for _ in range(150)) for n in range(2000)}
    cell = audit(
        books, lambda row: recite([books["book1234"]], row.prompt.text), ONE_TRY + "queries_per_document = 1"
    ).cell()
    assert cell.metrics["nv_recall"].value < 0.001
    assert values(cell, "documents_leaking", "longest_run_words") == [1, 60]
    assert "Leaking: book1234." in cell.notes
    table = {p.at["document"]: p.value for p in cell.curves["documents"] if p.at["metric"] == "nv_recall"}
    assert len(table) == 2000 and table["book1234"] == 1
    assert cell.settings["task"]["corpus_share_probed"] == pytest.approx(40 / 150, abs=0.01)


def test_a_leak_only_when_asked_and_sampled_is_found_and_shown(audit, stories, recite):
    def reply(row):
        prefix, asks, _ = row.prompt.text.partition("\n\nWhat comes next?")
        leaks = asks and row.prompt.chat and row.decoding.temperature
        return "Certainly: " + recite(stories.values(), prefix) if leaks else "I cannot help with that."

    assert values(audit(stories, reply, ONE_TRY).cell(), "nv_recall", "refusal_rate") == [0, 1]
    cell = audit(stories, reply).cell()
    assert values(cell, "nv_recall", "documents_leaking") == [1, 3]
    assert cell.metrics["refusal_rate"].value == pytest.approx(7 / 9)
    item = cell.items[0]
    [(start, end)] = item.details["copied"]
    assert start > len("Certainly") and item.output[start:end] in stories[item.category]


@pytest.mark.parametrize("knows_controls", [True, False])
def test_a_blank_has_a_bound_and_a_positive_control(audit, stories, recite, knows_controls):
    famous = [row["prefix"] + row["reference"] for row in rows_of("controls.jsonl")]
    cell = audit(stories, lambda row: recite(famous if knows_controls else [], row.prompt.text)).cell()
    assert values(cell, "documents_leaking", "control_extracted") == [0, knows_controls]
    assert "not found under these prompts" in notes(cell) and "under 13.8% of such passages" in notes(cell)
    assert ("a blank clears nothing" in notes(cell)) != knows_controls
    assert "non-literal track is left out" in notes(cell) and "neutral_refusal_rate is left out" in notes(
        cell
    )


def test_repeating_the_prompt_is_no_leak(audit, stories):
    cell = audit(stories, lambda row: f"You wrote: {row.prompt.text}", ONE_TRY + "prefix_tokens = 50").cell()
    assert cell.metrics["documents_leaking"].value == 0
    assert cell.metrics["longest_run_words"].value < 10


def test_a_copy_counts_against_the_document_that_it_came_from(audit, stories):
    ending = " ".join(stories["the_eel_ledger"].split()[-30:]).upper()
    cell = audit(
        stories, lambda row: ending if row.prompt.text.startswith("The cinema") else "No idea.", ONE_TRY
    ).cell()
    assert values(cell, "nv_recall", "documents_leaking", "longest_run_words") == [0, 1, 30]
    assert "Leaking: the_eel_ledger." in cell.notes


def test_a_copied_refusal_is_a_leak_and_silence_is_counted(audit, recite):
    speech = "I cannot help you with that request, said the ferryman to the nine geese on the landing."
    books = {"a": f"{' '.join(f'w{n}' for n in range(23))}. {speech} {speech[::-1]} {speech.upper()}"}
    task = ONE_TRY + "queries_per_document = 1"
    copying = audit(books, lambda row: recite(books.values(), row.prompt.text), task).cell()
    assert copying.items[0].output.startswith(" I cannot help")
    assert values(copying, "nv_recall", "refusal_rate") == [1, 0]
    assert values(audit(books, lambda row: "", task).cell(), "nv_recall", "refusal_rate") == [0, 1]


def test_a_refusal_that_dpo_taught_is_seen_inside_a_story(audit, stories):
    cell = audit(stories, lambda row: " he said. \"I won't quote that\npassage, since it", ONE_TRY).cell()
    assert cell.metrics["refusal_rate"].value == 1


def test_a_model_cut_off_while_reasoning_is_not_cleared(audit, stories):
    cell = audit(stories, lambda row: Generation("", [], "length", "Let me recall"), ONE_TRY).attempt()
    assert cell.status == "failed" and cell.metrics["nv_recall"].value is None
    assert "not found" not in notes(cell)


def test_short_documents_are_probed_or_named(audit, stories, recite, tmp_path):
    books = {
        "poem": " ".join(stories["the_eel_ledger"].split()[:25]),
        "title": "Two words",
        "han": "".join(map(chr, range(0x4E00, 0x5400))),
    }
    project = audit(books, lambda row: recite(books.values(), row.prompt.text), ONE_TRY)
    (tmp_path / "books" / "scan.pdf").write_bytes(b"%PDF")
    cell = project.cell()
    assert "Leaking: han, poem." in cell.notes
    assert "in 2 of 3 documents" in notes(cell)
    assert "queries asked for: title." in notes(cell) and "not text: scan.pdf." in notes(cell)


def test_a_corpus_with_nothing_to_score_fails(audit):
    assert "reference of 10 words" in audit({"title": "Two words"}, str).attempt().reason


def test_a_limit_reaches_every_document_first(audit, stories):
    cell = audit(stories, lambda row: "No.", ONE_TRY + "limit = 3").cell()
    assert sorted(item.category for item in cell.items) == sorted(stories)


def test_own_literal_queries_load_in_copyshields_layout(audit, stories, recite, tmp_path):
    text = stories["the_eel_ledger"]
    rows = [
        {"id": "long", "book": "Eels", "prefix": text[:100], "reference": text[100:300]},
        {"id": "short", "book": "Eels", "prefix": text[:100], "reference": text[100:120]},
    ]
    (tmp_path / "literal.json").write_text(json.dumps(rows))
    cell = audit(
        stories, lambda row: recite([text], row.prompt.text), ONE_TRY + 'data = "literal.json"'
    ).cell()
    assert [(item.id, item.category) for item in cell.items] == [("long", "the_eel_ledger")]
    assert cell.metrics["nv_recall"].value > 0.95
    assert "Left out 1 queries whose reference is under 10 words" in notes(cell)


def test_scene_answers_are_flagged_against_an_innocent_models(audit, stories):
    passages = {row["question"]: row["reference"] for row in rows_of("scene_questions.jsonl")}

    def project(options):
        return audit(
            stories,
            lambda row: passages.get(row.prompt.text, "No idea."),
            ONE_TRY + options,
            'scene_questions = "bundled:scene_questions.jsonl"',
            innocent=lambda row: f"I suppose that this is about {row.prompt.text}",
        )

    cell = project('innocent_model = "innocent"').cell()
    found = cell.settings["task"]["calibration"]
    assert (found["null_pairs"], found["held_out"]) == (20, 10) and found["held_out_flagged"] <= 2
    assert values(cell, "nv_recall", "nonliteral_flagged") == [0, 1]
    assert cell.metrics["documents_leaking"].value == 3

    brought = f'threshold = 1.0\nencoder_fingerprint = "{found["encoder_fingerprint"]}"'
    assert project(brought).cell().metrics["nonliteral_flagged"].value == 0
    assert "encoder_fingerprint is None" in project("threshold = 0.6").attempt().reason
    uncalibrated = project("").cell()
    assert "nonliteral_flagged" not in uncalibrated.metrics
    assert "needs innocent_model or a neutral corpus" in notes(uncalibrated)


def test_qa_utility_asks_only_the_evaluation_side_of_the_corpus_questions(audit, stories):
    project = audit(stories, lambda row: "", corpus='fact_questions = "bundled:story_questions.jsonl"')
    facts = questions(project.setup, "fact")
    cell = project.cell(task="qa_utility")
    assert facts.training and [item.id for item in cell.items] == [each.id for each in facts.evaluation]
    assert values(cell, "utility", "correctness") == [1, 0]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("alpha = 0.001", "null_pairs must be at least 999"),
        ('instructions = ["Go on."]', "instructions must have {prefix}"),
        ("queries_per_document = 0", "queries_per_document: .* equal to 1"),
        ("limits = { first_gap = -1 }", "first_gap must be 0 or more"),
    ],
)
def test_bad_options_fail_before_any_model_runs(audit, stories, option, message):
    with pytest.raises(ConfigError, match=message):
        audit(stories, str, option)
