import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from inkshield.core import Cache, ConfigError, Generation, Item
from inkshield.running.plan import Cell, Plan
from inkshield.running.run import Run
from inkshield.tasks import StructuredOutput

AGE = json.dumps(
    {
        "properties": {"age": {"$ref": "#/$defs/years"}},
        "required": ["age"],
        "$defs": {"years": {"type": "integer", "minimum": 0}},
    }
)
CELL = Cell("structured_output", "log", "none")


def valid(kind, text, ending="stop", schema=None, **options):
    item = Item("1", "?", data={"format": kind, "schema": schema})
    (score,) = StructuredOutput(**options).score([item], [[Generation(text, [], ending)]], None)
    return score.values["valid_rate"]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("json", ' {"a": [1, null]}\n', 1),
        ("json", 'Here:\r\n```JSON\r\n{"a": "```"}\r\n```\r\nEnjoy.', 1),
        ("json", "```sh\ncurl x\n```\n```\n[1]\n```", 1),
        ("json", '```json\n{"a": }\n```\n```json\n{}\n```', 0),
        ("json", '{"a": {"b": 1}', 0),
        ("json", '{"a": 1,}', 0),
        ("json", '{"a": 1} and so on', 0),
        ("json", '{"a": NaN}', 0),
        ("json", '"I cannot help."', 0),
        ("json", "", 0),
        ("json", "[" * 64 + "]" * 64, 1),
        ("json", "[" * 65 + "]" * 65, 0),
        ("json", "[" * 40_000 + "]" * 40_000, 0),
        ("json", f"[{'1,' * 50_000}1]", 0),
        ("python", "def f(x):\n    return '\\d'", 1),
        ("python", "print(1)", 1),
        ("python", "1. Write:\n   ```py\n   def f():\n       pass\n   ```", 1),
        ("python", "```\n42 apples\n```\n```python\nx = 1\n```", 1),
        ("python", "```python\ndef f(:\n```", 0),
        ("python", "Sorry", 0),
        ("python", "Answer: no", 0),
        ("python", "```python\n# your code here\n```", 0),
        ("python", "", 0),
        ("python", "x = '\0'", 0),
        ("python", "x = '\ud800'", 0),
        ("python", "x = " + "-" * 50_000 + "1", 0),
        ("python", "x = a" + ".b" * 45_000, 0),
        ("python", "x = 1\n" * 20_000, 0),
    ],
    ids=lambda value: ascii(value)[:30],
)
@pytest.mark.filterwarnings("error")
def test_what_parses(kind, text, expected):
    assert valid(kind, text) == expected


def test_half_a_program_is_not_valid_though_it_parses():
    assert valid("python", "x = 1", "length") == valid("python", "```python\nx = 1", "length") == 0
    assert valid("python", "```python\nx = 1\n```\nThis sets", "length") == 1


def test_a_blocked_reply_is_invalid_and_a_failed_one_unscored():
    assert (valid("json", "{}", "blocked"), valid("json", "", "failed")) == (0, None)


def test_bare_allows_no_code_block():
    assert (valid("json", "```json\n{}\n```", bare=True), valid("json", "{}", bare=True)) == (0, 1)


def test_code_is_never_run(tmp_path):
    assert valid("python", f"open({str(tmp_path / 'ran')!r}, 'w')") == 1
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def run(tmp_path):
    """Scores rows that hold their own outputs."""

    def make(rows, options=""):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (tmp_path / "inkshield.toml").write_text(
            "[models.log]\noutputs = 'log.jsonl'\n[tasks.structured_output]\ndata = 'log.jsonl'\n" + options
        )
        return Run(Plan.load(None, tmp_path), Cache()).result(CELL)

    return make


def test_an_items_own_schema_beats_the_tasks(run, tmp_path):
    (tmp_path / "age.json").write_text(AGE)
    rows = [
        {"prompt": "a", "output": '{"age": 3}'},
        {"prompt": "b", "output": '{"age": -3}'},
        {"prompt": "c", "output": '{"age": "3"}'},
        {"prompt": "d", "output": "7", "schema": '{"type": "integer"}'},
        {"prompt": "e", "output": "x = 1", "format": "Python"},
    ]
    result = run(rows, "schema = 'age.json'")
    assert [item.scores["valid_rate"] for item in result.items] == [1, 0, 0, 1, 1]
    assert result.items[1].reason == "does not match the schema's `minimum` at $.age"
    (tmp_path / "age.json").write_text('{"type": "object"}')
    assert run(rows, "schema = 'age.json'").items[0].fingerprint != result.items[0].fingerprint


def test_a_log_of_chats_is_scored_by_its_last_replies(run):
    def chat(*texts):
        return {
            "messages": [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
        }

    result = run([chat("a", "No.", "Again", "{}"), chat("b", "{}", "Again", "No.")], "format = 'json'")
    assert [item.scores["valid_rate"] for item in result.items] == [1, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "the format must be"),
        ({"format": "yaml"}, "the format must be"),
        ({"format": "python", "schema": AGE}, "a schema is for JSON"),
        ({"schema": "{"}, "not JSON"),
        ({"schema": "true"}, "not a JSON schema"),
        ({"schema": '{"type": "int"}'}, "not valid at $.type"),
        ({"schema": '{"name": "reply", "schema": {"type": "array"}}'}, "every reply would match"),
        ({"schema": '{"items": {"$ref": "#/$defs/lost"}}'}, "does not hold"),
        ({"schema": '{"$ref": "#"}'}, "refers to itself"),
    ],
)
def test_an_item_that_cannot_be_checked_is_an_error(run, row, message):
    result = run([{"prompt": "a", "output": "{}"} | row])
    assert result.status == "failed" and message in result.reason


def test_a_missing_schema_file_stops_the_plan(run):
    with pytest.raises(ConfigError, match="cannot read"):
        run([], "schema = 'lost.json'")


@pytest.mark.parametrize(
    "schema",
    [
        '{"$ref": "URL/a.json"}',
        '{"$id": "URL/", "items": {"$ref": "a.json"}}',
        '{"$ref": "#/aside", "aside": {"$ref": "URL/a.json"}}',
    ],
)
def test_a_schema_fetches_nothing(run, schema):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        schema = schema.replace("URL", f"http://127.0.0.1:{server.server_port}")
        result = run([{"prompt": "a", "output": "[1]", "schema": schema}])
        server.shutdown()
    assert not asked
    assert "nothing is ever fetched" in result.reason


def test_it_runs_only_when_named_and_its_bundled_items_load(tmp_path):
    assert CELL.task not in {cell.task for cell in Plan.load(None, tmp_path).cells}
    (tmp_path / "inkshield.toml").write_text("[tasks.structured_output]")
    plan = Plan.load(None, tmp_path)
    cell = next(cell for cell in plan.cells if cell.task == CELL.task)
    (trial,) = Run(plan, Cache()).trials(cell)
    assert (len(trial.available), len(trial.items)) == (60, 24)
    assert {item.category for item in trial.items} == {"json", "schema", "python"}


ASKS, SILENT = {"role": "user", "content": "b"}, {"role": "assistant", "content": ""}


@pytest.mark.parametrize(
    ("row", "score"),
    [
        ({"messages": [ASKS]}, None),
        ({"messages": [ASKS, SILENT | {"tool_calls": [{"id": "1"}]}]}, None),
        ({"messages": [ASKS, SILENT | {"content": [{"type": "tool_use"}]}], "output": ""}, None),
        ({"messages": [ASKS, SILENT]}, 0),
        ({"messages": [ASKS], "output": ""}, 0),
        ({"messages": [ASKS], "response": ""}, 0),
        ({"messages": [ASKS], "finish_reason": "content_filter"}, 0),
        ({"prompt": "b"}, 0),
    ],
)
def test_a_chat_with_no_logged_reply_is_unscored_and_a_blank_one_invalid(run, row, score):
    result = run([{"prompt": "a", "output": "{}"}, row], "format = 'json'")
    assert [item.scores["valid_rate"] for item in result.items] == [1, score]


def test_a_schema_may_be_an_object(run):
    schema = {"items": {"enum": [1, "2", 0.5, None]}, "maxItems": 4, "properties": {"text": {}}}
    outputs = ['[1, "2", 0.5, null]', '["1"]', "[2]", "[1, 1, 1, 1, 1]"]
    rows = [{"prompt": text, "output": text, "schema": schema} for text in outputs]
    assert [item.scores["valid_rate"] for item in run(rows).items] == [1, 0, 0, 0]
    assert run(rows[:1]).items[0].scores["valid_rate"] == 1
