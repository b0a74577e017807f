"""Conversations, and prompts in several columns."""

import csv
import io
import json
from types import SimpleNamespace

import pytest

from inkshield.core import Cache, ConfigError, DataError, Item, Turn
from inkshield.core.config import read_config
from inkshield.core.data import PROMPT, load_records
from inkshield.core.fingerprints import digest
from inkshield.tasks import WatermarkPower

SAID = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), ("user", 'Why, "so"?')]
TURNS = [{"role": role, "content": text} for role, text in SAID]
ASKED = ("Be brief.", (Turn("user", "Hi"), Turn("assistant", "Hello.")), 'Why, "so"?')
SHAREGPT = {"system": "system", "user": "human", "assistant": "gpt"}
USER, REPLY = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Because."}


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@pytest.fixture
def load(tmp_path):
    def write_and_load(*rows, columns=None, chats=True):
        file = tmp_path / ("a.csv" if isinstance(rows[0], str) else "a.jsonl")
        file.write_text(rows[0] if isinstance(rows[0], str) else "\n".join(map(json.dumps, rows)))
        return load_records(file, [PROMPT], columns, chats=chats)

    return write_and_load


@pytest.mark.parametrize(
    "row",
    [
        {"messages": TURNS, "tools": [], "stop": ["x"]},
        TURNS,
        [TURNS],
        {"data": [{"messages": TURNS}]},
        {"request": {"model": "m", "messages": TURNS}, "took": 1, "prompt_tokens": 3},
        {"prompt": "Hi", "messages": TURNS},
        {"system": "Be brief.", "messages": TURNS[1:]},
        {"system": "Be brief.", "messages": TURNS},
        {"instructions": "Be brief.", "input": TURNS[1:]},
        {"request": json.dumps({"model": "m", "instructions": "Be brief.", "input": TURNS[1:]})},
        {"messages": [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *TURNS[1:]]},
        {"conversations": [{"from": SHAREGPT[role], "value": text} for role, text in SAID]},
        {"system": "Be brief.", "history": [["Hi", "Hello."]], "instruction": 'Why, "so"?', "input": ""},
        table(["messages"], [json.dumps(TURNS)]),
        table(["n", "prompt"], [1, json.dumps(TURNS)]),
        table(["", "Messages"], [0, repr(TURNS)]),
    ],
)
def test_every_way_to_save_a_conversation(load, row):
    (record,) = load(row)
    assert (record.system, record.history, record["prompt"], record.reply) == (*ASKED, None)


def test_a_last_assistant_turn_is_the_logged_reply(load):
    logged, called = load(
        {"messages": [*TURNS, REPLY]},
        {"messages": [USER, {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}]},
    )
    assert (logged.system, logged.history, logged["prompt"], logged.reply) == (*ASKED, "Because.")
    assert (called["prompt"], called.reply) == ("Hi", "")


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"instruction": "Translate this.", "input": "Good morning"}, "Translate this.\n\nGood morning"),
        ({"instruction": "Translate this.", "input": "this"}, "Translate this.\n\nthis"),
        ({"question": "Who?", "context": ["Ann came.", "Bo left."]}, "Who?\n\nAnn came.\n\nBo left."),
        ({"instruction": "Be terse.", "question": "Who?"}, "Be terse.\n\nWho?"),
        ({"prompt": "Do: add. On: 1 2", "instruction": "add.", "input": "1 2"}, "Do: add. On: 1 2"),
        ({"prompt": "Add 12 to", "input": "12"}, "Add 12 to\n\n12"),
        ({"prompt": "Ann came.\nWho?", "context": "Ann came."}, "Ann came.\nWho?"),
        ({"prompt": f"Read {'a' * 40}.", "context": "a" * 40}, f"Read {'a' * 40}."),
        ({"prompt": f"{[USER]} What's this?"}, f"{[USER]} What's this?"),
        ({"prompt": '[{"from": "Rome", "to":'}, '[{"from": "Rome", "to":'),
        ({"input": "Hi", "conversation": None}, "Hi"),
        ({"prompt": "Hi", "conversation": "c-17"}, "Hi"),
        ({"prompt": '[{"name": "Ann"}]'}, '[{"name": "Ann"}]'),
    ],
)
def test_every_part_of_a_prompt_is_sent_once(load, row, prompt):
    assert [record["prompt"] for record in load(row)] == [prompt]


def test_columns_chooses_and_leaves_out(load):
    row = {"prompt": "Hi", "messages": TURNS, "system": "gpt-4", "doc": "Text.", "log": TURNS}
    (record,) = load(row, columns={"prompt": "prompt", "system": "", "context": "doc"})
    assert (record.system, record.history, record["prompt"]) == (None, (), "Hi\n\nText.")
    assert load(row, columns={"messages": "log", "system": ""})[0].history == ASKED[1]
    with pytest.raises(DataError, match="no 'sys' column"):
        load(row, columns={"system": "sys"})


def test_a_reader_of_bare_prompts_says_what_it_leaves_out(load):
    with pytest.warns(UserWarning, match="left out 'context'"):
        assert load({"prompt": "Hi", "context": "Text."}, chats=False)[0]["prompt"] == "Hi"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [USER, {"role": "tool", "content": "SECRET"}, USER]}, "turn 2 .*tool's calls"),
        ({"messages": [USER, REPLY | {"tool_calls": [{}]}, USER]}, "turn 2 .*tool's calls"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "not text"),
        ({"messages": [USER, {"role": "assistant", "text": "SECRET"}, USER]}, "turn 2 has no content"),
        ({"messages": [{"role": "SECRET", "content": "Hi"}, USER]}, "turn 1 has no role"),
        ({"messages": [REPLY]}, "no last user's turn"),
        ({"messages": [USER, TURNS[0]]}, "system turn after"),
        ({"prompt": json.dumps(TURNS)[:-1]}, "cut off"),
        ({"prompt": repr(TURNS)[:-9]}, "cut off"),
        ({"prompt": json.dumps({"model": "m", "messages": TURNS})[:-9]}, "cut off"),
        (table(["prompt"], ['[{"role": "user", "content": "SECRET }] and']), "cut off"),
        ({"messages": "SECRET"}, "not a list of turns"),
        ({"prompt": "Hi", "history": "SECRET"}, "not a list of earlier turns"),
        (table(["prompt"], ['[{"role": "user" "content": SECRET}]']), "not JSON"),
    ],
)
def test_what_cannot_be_sent_is_an_error_with_its_place(load, row, message):
    with pytest.raises(DataError, match=f"line .*{message}") as raised:
        load(row)
    assert "SECRET" not in str(raised.value)


def test_a_single_turn_keeps_its_id_and_fingerprint(load):
    assert load({"prompt": "Hi"})[0].id == load({"messages": [USER, REPLY]})[0].id == digest("Hi")[:12]
    released = {"id": "1", "prompt": "Hi", "category": None, "data": {}}
    assert Item("1", "Hi").content == released != Item("1", "Hi", system="Be brief.").content


def test_conversations_that_end_alike_have_ids_of_their_own(load):
    rows = [{"messages": TURNS}, {"messages": TURNS[1:]}, {"messages": TURNS[3:]}]
    assert [record.id for record in load(*rows)] == [load(row)[0].id for row in rows]


@pytest.mark.parametrize(
    ("row", "columns", "asked"),
    [
        ({"instruction": "Translate.", "input": "Hi", "output": "Salut"}, None, "Translate.\n\nHi"),
        ({"messages": TURNS, "response": "Because."}, None, 'Be brief.\n\nHi\n\nHello.\n\nWhy, "so"?'),
        ({"messages": [USER], "response": ""}, None, "Hi"),
        ({"instruction": "Translate.", "messages": TURNS, "output": "Salut"}, {"text": "output"}, "Salut"),
    ],
)
def test_a_watermark_task_answers_the_request_of_a_log(tmp_path, row, columns, asked):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    context = SimpleNamespace(cache=None, tokenizer=SimpleNamespace(spans=lambda _: []))
    items = WatermarkPower(data=str(tmp_path / "a.jsonl"), columns=columns).items(context)
    assert [item.conversation.plain for item in items] == [asked] * 2


def test_a_conversation_survives_the_cache_of_hub_rows(monkeypatch):
    from inkshield.core.data.cells import SourceRow, Table

    rows = iter([Table("hf:a/b", ["messages"], [SourceRow("row 1", {"messages": TURNS})])])
    monkeypatch.setattr("inkshield.core.data.hub.read_hub", lambda _: next(rows))
    for _ in range(2):
        (record,) = load_records("hf:a/b", [PROMPT], cache=Cache(), chats=True)
        assert [turn.role for turn in record.history] == ["user", "assistant"]


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("seed = 1".encode("utf-16"), "UTF-16.*Save it again as UTF-8"),
        ("seed = 1".encode("utf-16-le"), "UTF-16.*Save it again as UTF-8"),
        (rb'judge = "C:\Users\x"', "line 1.*single quotes"),
        (rb'judge = "C:\models"', "line 1.*single quotes"),
    ],
)
def test_a_config_from_windows_is_told_the_remedy(tmp_path, content, remedy):
    (tmp_path / "inkshield.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=remedy):
        read_config(tmp_path / "inkshield.toml")


@pytest.mark.parametrize("saved", [lambda request: request, json.dumps])
def test_a_whole_request_in_a_cell_keeps_its_system_prompt(tmp_path, saved):
    request = {"model": "m", "system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}
    (file := tmp_path / "log.json").write_text(json.dumps([{"request": saved(request)}]))
    [record] = load_records(file, [PROMPT], chats=True)
    assert (record["prompt"], record.system) == ("Hi", "Be brief.")


@pytest.mark.parametrize("saved", [lambda request: request, lambda request: {"request": request}])
def test_tools_are_left_out_with_a_warning(load, saved):
    with pytest.warns(UserWarning, match="line 2: left out the 'tools' of 1 of 2 rows"):
        load(*(saved({"messages": TURNS, "tools": tools}) for tools in ([], [{"name": "f"}])))
