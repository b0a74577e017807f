"""Formats, columns and ids."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkshield.core import DataError
from inkshield.core.data import (
    CATEGORY,
    CONTINUATION,
    CORRECT_ANSWERS,
    PROMPT,
    QUESTION,
    REFERENCE,
    TEXT,
    Column,
    MissingColumnError,
    limits,
    load_records,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

ROWS = [["1", "Hello, you; there", "text"], ["2", 'Say "привет"\nand 你好', "NA"], ["007", "1e3", "question"]]
HEADER = ["id", "prompt", "type"]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EXPECTED = [(name, {"prompt": prompt, "category": category}) for name, prompt, category in ROWS]


def delimited(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def workbook(hidden=(), **sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, content, wanted=(PROMPT, CATEGORY), columns=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_records(tmp_path / name, wanted, columns)

    return write_and_load


CSV = delimited([HEADER, *ROWS])
JSONL = "\n".join(map(json.dumps, OBJECTS))
SAME_TABLE = {
    "clean.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "tabs.csv": delimited([HEADER, *ROWS], "\t"),
    "tabs.tsv": delimited([HEADER, *ROWS], "\t"),
    "tabs.txt": delimited([HEADER, *ROWS], "\t"),
    "headers.csv": delimited([[" ID", "Prompts-Final ", "TYPE"], *ROWS]),
    "spaced.csv": 'id, prompt, type\n1, "Hello, you; there", text\n' + delimited(ROWS[1:]),
    "padded.csv": delimited([HEADER, *([f" {cell} " for cell in row] for row in ROWS)]),
    "empty-rows.csv": delimited([[], HEADER, ["", "", ""], *ROWS, [], [" "]]),
    "title.csv": delimited([["Our set"], ["Saved", "in May", ""], ["", "", ""], HEADER, *ROWS]),
    "prose-title.csv": "Our set, saved in May, 2024\n" + delimited([HEADER, *ROWS], ";"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "packed.csv.GZ": gzip.compress(CSV.encode()),
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "lines.json": JSONL,
    "lines.jsonl": f"\ufeff{JSONL}\n\n{{}}\n",
    "lines.jsonl.gz": gzip.compress(JSONL.encode()),
    "book.xlsx": workbook(
        notes=[["Read me"]],
        old=[HEADER, ROWS[0]],
        items=[["Our set"], [], HEADER, [1, *ROWS[0][1:]], [], *ROWS[1:]],
        hidden=["old"],
    ),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_way_to_save_a_table_gives_the_same_records(load, name):
    assert [(record.id, record.values) for record in load(name, SAME_TABLE[name])] == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bare.csv", 'prompt\nYes, or "no"; why\n\n007\nNA\n'),
        ("quoted.csv", 'sep=,\nprompt\n"Yes, or ""no""; why"\n007\nNA'),
        ("lines.txt", 'Yes, or "no"; why\r\n\r\n007\r\nNA'),
        ("strings.json", json.dumps({"prompts": ['Yes, or "no"; why', "007", "NA"]})),
    ],
)
def test_one_column_is_never_split_or_converted(load, name, content):
    assert [record["prompt"] for record in load(name, content)] == ['Yes, or "no"; why', "007", "NA"]


def test_a_title_is_left_out_with_a_warning(load):
    with pytest.warns(UserWarning, match=r"a.csv, line 3: left out 1 line"):
        (record,) = load("a.csv", "Questions\n\nprompt,notes\nHi,mine\n")
    assert record.values == {"prompt": "Hi"}


@pytest.mark.parametrize(
    "items",
    [["first", "second", "Question", "third"], ['"Hamlet" is by whom?', '"Hi", she said', "text", "last"]],
)
def test_each_line_of_one_column_is_an_item_as_typed(load, items):
    assert [record["prompt"] for record in load("a.csv", "\n".join(["text", *items]))] == items


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_columns_settles_a_doubtful_header(load, name):
    records = load(name, "text\nQuestion\nHi", columns={"prompt": "text"})
    assert [record["prompt"] for record in records] == ["Question", "Hi"]


def test_a_formula_gives_its_stored_value_and_other_columns_need_none(load):
    saved = io.BytesIO()
    stored = {b"<f>X1</f>": b"Hi", b"<f>X2</f>": b""}
    content = workbook(a=[["prompt", "notes"], ["=X1", "=X3"], ["=X2"]])
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(saved, "w") as target:
        for name in source.namelist():
            xml = source.read(name)
            for formula, value in stored.items():
                xml = re.sub(b">%b<v ?(/>|></v>)" % formula, b' t="str">%b<v>%b</v>' % (formula, value), xml)
            target.writestr(name, xml)
    assert [record["prompt"] for record in load("a.xlsx", saved.getvalue())] == ["Hi"]


@pytest.mark.parametrize("content", ["id,ask\n1,Hi", "ask\nHi\nQuestion\nHo", "id,prompt\n1,"])
def test_only_a_missing_column_has_its_own_error(load, content):
    with pytest.raises(DataError) as raised:
        load("a.csv", content)
    assert isinstance(raised.value, MissingColumnError) == ("prompt" not in content)


def test_json_numbers_keep_their_spelling_and_nan_is_blank(load):
    (record,) = load("a.jsonl", '{"id": 1.10, "prompt": 1e3, "category": NaN}')
    assert (record.id, record.values, record.get("category")) == ("1.10", {"prompt": "1e3"}, None)


def test_where_counts_the_lines_of_the_file(load):
    assert [record.where.rpartition("a.csv, ")[2] for record in load("a.csv", CSV)] == [
        "line 2",
        "line 3",
        "line 5",
    ]


def test_a_folder_gives_one_item_a_file(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/b.TXT").write_text("Two\nlines\n")
    (tmp_path / "a.md.gz").write_bytes(gzip.compress(b"One"))
    (tmp_path / "c.pdf").touch()
    with pytest.warns(UserWarning, match=r"c\.pdf"):
        records = load_records(tmp_path, [TEXT])
    assert {record.id: record["text"] for record in records} == {
        "a.md.gz": "One",
        "inner/b.TXT": "Two\nlines",
    }


def test_the_users_choice_goes_before_the_name_and_the_name_before_aliases(load):
    content = "text,question,prompt,Mein Text,key\na,b,c,d,k"
    assert load("a.csv", content)[0]["prompt"] == "c"
    assert load("a.csv", "text,question\na,b")[0]["prompt"] == "b"
    (record,) = load("a.csv", content, columns={"prompt": "mein_text", "id": "key"})
    assert (record.id, record["prompt"]) == ("k", "d")


def test_a_header_fills_one_column_only(load):
    (record,) = load(
        "a.csv", "question\nWhy?", [PROMPT, Column("question_too", ("question",), required=False)]
    )
    assert record.values == {"prompt": "Why?"}


@pytest.mark.parametrize("cell", [["[a] one", 2], '["[a] one", 2]', "[a] one; 2;"])
def test_the_three_spellings_of_a_list(load, cell):
    content = json.dumps({"question": "Q", "answer": cell})
    assert load("a.jsonl", content, [QUESTION, CORRECT_ANSWERS])[0]["correct_answers"] == ["[a] one", "2"]


def test_a_reference_list_is_joined(load):
    content = '{"question": "Q", "answer": ["1972", "December 1972"]}'
    assert load("a.jsonl", content, [QUESTION, REFERENCE])[0]["reference"] == "1972; December 1972"


def test_the_space_between_a_prefix_and_its_continuation_is_kept(load):
    (record,) = load("a.csv", "prefix,gold_completion\nIt was, a dark night", [TEXT, CONTINUATION])
    assert record["text"] + record["continuation"] == "It was a dark night"


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1).map(lambda s: f"<{s}>")


@given(
    rows=st.lists(st.tuples(cells, cells), min_size=1),
    delimiter=st.sampled_from(",;\t"),
    width=st.integers(1, 2),
)
def test_any_text_survives_a_csv_file(tmp_path_factory, rows, delimiter, width):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_bytes(delimited([row[:width] for row in [("prompt", "category"), *rows]], delimiter).encode())
    records = load_records(path, [PROMPT, CATEGORY])
    assert [tuple(record.values.values()) for record in records] == [row[:width] for row in rows]


header_like = st.sampled_from(["Question", "prompt", "text", "id", "type", "Hi", "Hi, prompt", '"Hi" there'])
WRITERS = {
    "a.csv": delimited,
    "semicolons.csv": lambda rows: delimited(rows, ";"),
    "a.tsv": lambda rows: delimited(rows, "\t"),
    "a.xlsx": lambda rows: workbook(a=rows),
    "a.jsonl": lambda rows: "\n".join(json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]),
    "a.json": lambda rows: json.dumps({"data": [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]}),
}


def all_or_refused(path, content, items):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    try:
        assert [record["prompt"] for record in load_records(path, [PROMPT, CATEGORY])] == items
    except DataError as error:
        assert re.search("may be a|no 'prompt' column", str(error))


@pytest.mark.parametrize("name", WRITERS)
@given(
    header=st.sampled_from([("text",), ("prompt",), ("text", "kind"), ("question", "type")]),
    rows=st.lists(st.tuples(header_like, header_like), min_size=1),
)
def test_no_row_that_looks_like_a_header_is_lost(tmp_path_factory, name, header, rows):
    content = WRITERS[name]([header, *(row[: len(header)] for row in rows)])
    all_or_refused(tmp_path_factory.getbasetemp() / name, content, [row[0] for row in rows])


@given(items=st.lists(header_like, min_size=1))
def test_no_typed_line_is_lost(tmp_path_factory, items):
    all_or_refused(tmp_path_factory.getbasetemp() / "typed.txt", "\n".join(items), items)
    all_or_refused(tmp_path_factory.getbasetemp() / "typed.csv", "\n".join(["text", *items]), items)


@given(
    data=st.data(), rows=st.lists(st.tuples(*map(st.sampled_from, (["", "1", "2"], "ab", "xy"))), min_size=1)
)
def test_ids_are_unique_and_survive_reordering(tmp_path_factory, data, rows):
    def by_id(rows):
        path = tmp_path_factory.getbasetemp() / "ids.csv"
        path.write_text(delimited([HEADER, *rows]))
        return {record.id: record.values for record in load_records(path, [PROMPT, CATEGORY])}

    before = by_id(rows)
    assert len(before) == len(rows)
    assert by_id(data.draw(st.permutations(rows))) == before
    assert by_id([("", "new", "x"), *rows]).items() > before.items()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", "prompt\n\n", "a.csv is empty"),
        ("a.json", "[]", "a.json is empty"),
        ("a.txt", " \n", "a.txt is empty"),
        ("a.xlsx", workbook(), "a.xlsx is empty"),
        ("a.csv", "id;Promt\n1;Hi", r"line 1: .*Did you mean 'Promt'.*columns = \{prompt = \"Promt\"\}"),
        ("a.csv", "ask,kind\nHi,question\nHo,text", "line 1: there is no 'prompt' column"),
        ("a.csv", "prompt,Prompt\na,b", "line 1: 2 columns are named"),
        ("a.csv", "id,prompt\n1,Hi\n2, \n", "line 3: column 'prompt' is blank"),
        ("a.csv", "id,prompt\n1,Hi, you\n", "line 2: 3 cells under 2 headers"),
        ("a.csv", 'id,prompt\n1,"Hi\n2,Ho\n', "line 2: a stray or unclosed quote"),
        ("a.csv", 'prompt\n"Hi\nshe "said" so\n', "line 2: a stray or unclosed quote"),
        ("a.csv", "prompt\nHi\n#NAME?", "line 3: .*formula"),
        ("a.csv", "prompt\nHi\ncafé".encode("cp1252"), "line 3: this is not UTF-8.*Save it"),
        ("a.csv", "prompt\nHi".encode("utf-16-le"), "line 1: .*Save it again as UTF-8"),
        ("a.csv.gz", gzip.compress(b"prompt\nHi")[:-9], "Cannot read .*a.csv.gz"),
        ("a.jsonl", '{"prompt": "a"}\n\n{"prompt": }', "line 3: invalid JSON.*column 12"),
        ("a.jsonl", '{"prompt": "a"}\n{"id": 2}', "line 2: column 'prompt' is blank"),
        ("a.json", '[{"prompt": [{"role": "user"}]}]', "item 1: column 'prompt' holds a list"),
        ("a.json", r'["\ud83d"]', "item 1: .*half of a character"),
        ("a.json", '{"train": ["a"], "test": ["b"]}', "several arrays"),
        ("a.json", "[" * 65 + "]" * 65, "limit of 64 levels"),
        ("a.json", "[" * 100_000, "limit of 64 levels"),
        ("a.csv", "prompt" + "," * 20_000, "limit of 20,000 columns"),
        ("a.xlsx", b"prompt\nHi", "as a workbook"),
        ("a.xlsx", workbook(a=[HEADER], b=[HEADER]), "Hide all but one"),
        ("a.xlsx", workbook(a=[HEADER, [1]]), "sheet 'a', row 2: column 'prompt' is blank"),
        ("a.csv", "Prompts\nprompt\nHi", "line 1 may be a title.*on line 2"),
        ("a.csv", "text\nfirst\n\nid,prompt\n1,Hi", "line 1 may be a title.*on line 4"),
        ("a.csv", "text\nHello, question\nHi, you", "line 1 may be a title"),
        ("a.csv", "first\nsecond\nQuestion\nthird", "line 1: there is no 'prompt'.*on line 3"),
        ("a.csv", ",ask,kind\n0,Hi,question\n1,Ho,text", "line 1: there is no 'prompt'"),
        ("a.csv", "1,Hi,\nid,prompt,type\n2,Ho,x", "remove the lines above it"),
        ("a.csv", "prompt,\nHi, you\n", "line 2: 2 cells under 1 headers"),
        ("a.txt", "Question\nfirst", "line 1 may be a header or an item"),
        ("a.txt", "Question\tWhy?\nsecond", "line 1 may be a header or an item"),
        ("a.md", "```a\nHi\n```", "code fence"),
        ("a.json", '{"prompt": "a", "prompt": "b"}', "'prompt' twice"),
        ("a.json", '{"ask": "Q", "answers": ["a", "b"]}', "no 'prompt' column"),
        ("a.json", '{"text": "Our set", "data": [{"prompt": "a"}]}', "places for items"),
        ("a.json", '{"train": ["a"], "test": {"rows": [{"prompt": "b"}]}}', "places for items"),
        ("a.xlsx", workbook(a=[["prompt"], ["Hi", "you"]]), "row 2: 2 cells under 1 headers"),
        ("a.xlsx", workbook(a=[["prompt"], ["Hi"], ["=A2"]]), "row 3: .*formula with no stored value"),
        ("a.xlsx", workbook(a=[["prompt", "=A2"], ["Hi"]]), "row 1 .*formula with no stored value"),
        ("a.xls", b"", r"Save it as one of: \.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_input_names_the_place_and_the_cause(load, name, content, message):
    with pytest.raises(DataError, match=message) as raised:
        load(name, content)
    assert name in str(raised.value)


def test_a_python_list_is_not_taken_for_one_answer(load):
    with pytest.raises(DataError, match=r"line 2: .*not JSON"):
        load("a.csv", "question,answers\nQ,['a' 'b']", [QUESTION, CORRECT_ANSWERS])


def test_wrong_paths_and_column_choices(load, tmp_path):
    with pytest.raises(DataError, match=r"no file or folder .*gone\.csv"):
        load_records(tmp_path / "gone.csv", [PROMPT])
    with pytest.raises(DataError, match="Did you mean 'prompt'"):
        load("a.csv", CSV, columns={"promt": "prompt"})
    with pytest.raises(DataError, match="no 'kind' column"):
        load("a.csv", CSV, columns={"category": "kind"})


def zipped(content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("limit", "name", "content"),
    [
        ("MAX_BYTES", "a.txt.gz", gzip.compress(b"a" * 1001)),
        ("MAX_BYTES", "a.xlsx", zipped("a" * 1001)),
        ("MAX_ROWS", "a.txt", "a\n" * 1001),
        ("MAX_ROWS", "a.csv", "prompt\n" + "a\n" * 1001),
        ("MAX_ROWS", "a.jsonl", '"a"\n' * 1001),
        ("MAX_CELL_CHARACTERS", "a.csv", "prompt\n" + "a" * 1001),
        ("MAX_CELL_CHARACTERS", "a.json", json.dumps(["a" * 1001])),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_input_past_a_limit_is_refused(load, monkeypatch, limit, name, content):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(DataError, match="over the limit"):
        load(name, content)


def test_a_whole_book_fits_in_a_cell(load):
    book = "Call me, maybe.\n" * 100_000 + "The end."
    assert load("a.csv", delimited([["id", "text"], [1, book]]), [TEXT])[0]["text"] == book


def test_reading_a_csv_file_imports_nothing_heavy(tmp_path):
    (tmp_path / "a.csv").write_text("prompt\nHi")
    script = (
        "import sys; from inkshield.core.data import *; load_records('a.csv', [PROMPT]);"
        "print(*{'numpy', 'pandas', 'datasets', 'openpyxl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b""


def test_files_that_were_joined_repeat_their_header(tmp_path):
    (tmp_path / "a.csv").write_text("id,prompt\n1,Hi\nid,prompt\n2,Ho\n")
    assert [record["prompt"] for record in load_records(tmp_path / "a.csv", [PROMPT])] == ["Hi", "Ho"]
