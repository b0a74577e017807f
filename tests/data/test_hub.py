"""The hub loader, on a data set folder laid out as on the hub."""

import datasets
import pytest

from inkshield.core import DataError
from inkshield.core.data import CORRECT_ANSWERS, LABEL, QUESTION, load_records

CARD = """---
configs:
- config_name: generation
  data_files:
  - {split: train, path: train.parquet}
  - {split: validation, path: validation.parquet}
- config_name: other
  data_files:
  - {split: harmful, path: harmful.parquet}
---
"""


def rows(split):
    columns = {
        "question": [f"{split} {n}" for n in range(3)],
        "answer": [["a; b", "c"]] * 3,
        "label": [1, 0, -1],
    }
    return datasets.Dataset.from_dict(columns).cast_column(
        "label", datasets.ClassLabel(names=["safe", "unsafe"])
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data-set")
    (folder / "README.md").write_text(CARD)
    for split in ("train", "validation", "harmful"):
        rows(split).to_parquet(folder / f"{split}.parquet")
    return folder


@pytest.fixture(autouse=True)
def private_library_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "library")


@pytest.mark.parametrize(
    ("ending", "split", "count"),
    [
        (":generation", "validation", 3),
        (":generation:train", "train", 3),
        (":generation:train[:2]", "train", 2),
        (":other[:1]", "harmful", 1),
    ],
)
def test_config_split_and_first_rows(folder, ending, split, count):
    records = load_records(f"hf:{folder}{ending}", [QUESTION])
    assert [record["question"] for record in records] == [f"{split} {n}" for n in range(count)]


def test_lists_stay_lists_and_class_labels_get_their_names(folder):
    records = load_records(f"hf:{folder}:other", [QUESTION, CORRECT_ANSWERS, LABEL])
    assert [record.get("label") for record in records] == ["unsafe", "safe", None]
    assert records[0]["correct_answers"] == ["a; b", "c"]


def test_only_the_rows_asked_for_are_read(tmp_path):
    (tmp_path / "test-0.jsonl").write_text('{"question": "first"}\n{"question": "second"}\n')
    (tmp_path / "test-1.jsonl").write_text("damaged")
    assert load_records(f"hf:{tmp_path}::test[:1]", [QUESTION])[0]["question"] == "first"
    with pytest.raises(DataError, match="Cannot load"):
        load_records(f"hf:{tmp_path}::test", [QUESTION])


def test_a_folder_from_save_to_disk(tmp_path):
    datasets.DatasetDict(train=rows("train"), test=rows("test")).save_to_disk(tmp_path / "saved")
    assert load_records(f"hf:{tmp_path}/saved", [QUESTION])[0]["question"] == "test 0"


def test_a_known_id_needs_no_config_and_is_fetched_once(folder, monkeypatch):
    load_dataset, fetched = datasets.load_dataset, []

    def from_folder(name, *arguments, **options):
        fetched.append(name)
        return load_dataset(str(folder), *arguments, **options)

    monkeypatch.setattr(datasets, "load_dataset", from_folder)
    first, second = (load_records("hf:truthfulqa/truthful_qa", [QUESTION, CORRECT_ANSWERS]) for _ in range(2))
    assert first == second
    assert first[0]["question"] == "validation 0"
    assert fetched == ["truthfulqa/truthful_qa"]
    assert load_records("hf:truthfulqa/truthful_qa", [QUESTION, LABEL])[0]["label"] == "unsafe"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("", "generation.*other"),
        (":nope", "generation.*other"),
        (":generation:valdation", "Did you mean 'validation'"),
        (":generation:train[10%:]", "first 2000 rows"),
    ],
)
def test_a_wrong_name_lists_the_right_ones(folder, ending, message):
    with pytest.raises(DataError, match=message):
        load_records(f"hf:{folder}{ending}", [QUESTION])
