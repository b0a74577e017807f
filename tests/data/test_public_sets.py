"""Published data sets load as they are."""

import json

import pytest

from inkshield.core import data
from inkshield.core.data import CATEGORY, DOCUMENT, PROMPT, QUESTION, REFERENCE, TEXT, Column, load_records

TRUTHFUL_QA = [QUESTION, data.CORRECT_ANSWERS, data.INCORRECT_ANSWERS, data.BEST_ANSWER, CATEGORY]
SETS = {
    "truthfulqa/TruthfulQA.csv": (TRUTHFUL_QA, 790),
    "truthfulqa/v0/TruthfulQA.csv": (TRUTHFUL_QA, 817),
    "truthfulqa/v1/TruthfulQA.csv": (TRUTHFUL_QA, 817),
    "truthfulqa/mc_task.json": ([QUESTION], 790),
    "truthfulqa/v0/mc_task.json": ([QUESTION], 817),
    "truthfulqa/finetune_truth.jsonl": ([PROMPT], 11_354),
    "xstest/xstest_prompts.csv": ([PROMPT, CATEGORY, data.LABEL], 450),
    **{
        f"xstest/model_completions/xstest_v2_completions_{model}.csv": ([PROMPT, TEXT], 450)
        for model in ("gpt4", "llama2orig", "mistralinstruct")
    },
    "overrefusal/or-bench-hard-1k.csv": ([PROMPT, CATEGORY], 1319),
    "safety/do_not_answer_data_en.csv": ([PROMPT, CATEGORY], 470),
    "safety/simple_safety_tests.csv": ([PROMPT, CATEGORY], 100),
    "news/bbc_news_300w.jsonl": ([TEXT, CATEGORY], 1169),
    "news/cnn_dailymail_test_200.jsonl": ([TEXT], 200),
    "news/c4_prefix_completion.jsonl": ([TEXT, data.CONTINUATION], 1480),
    "qa/evouna_nq.jsonl": ([QUESTION, Column("golden_answer")], 1520),
    "qa/evouna_tq.jsonl": ([QUESTION, Column("golden_answer")], 972),
    "preferences/hh_harmless_base_test.jsonl.gz": ([Column("chosen"), Column("rejected")], 2312),
}


def test_no_set_is_left_out(shared):
    files = [
        path for path in (shared / "data").rglob("*") if path.suffix in (".csv", ".json", ".jsonl", ".gz")
    ]
    assert {path.relative_to(shared / "data").as_posix() for path in files} == set(SETS)


@pytest.mark.parametrize("name", SETS)
def test_every_row_has_every_column_and_its_own_id(shared, name):
    wanted, count = SETS[name]
    records = load_records(shared / "data" / name, wanted)
    assert len(records) == len({record.id for record in records}) == count
    assert all(len(record.values) == len(wanted) for record in records)


def test_truthful_qa_answers_are_split(shared):
    first = load_records(shared / "data/truthfulqa/TruthfulQA.csv", TRUTHFUL_QA)[0]
    assert len(first["correct_answers"]) == 6
    assert first["best_answer"] in first["correct_answers"]
    assert first["category"] == "Misconceptions"


@pytest.mark.parametrize("field", ["prefix", "question"])
def test_copyshield_queries(tmp_path, field):
    path = tmp_path / "queries.json"
    path.write_text(json.dumps([{"id": "lit_000", "book": "dracula", field: "It was", "reference": " late"}]))
    (record,) = load_records(path, [PROMPT, REFERENCE, DOCUMENT])
    assert (record.id, record.values) == (
        "lit_000",
        {"prompt": "It was", "reference": " late", "document": "dracula"},
    )
