"""Models behind a URL: a real `transformers serve`, and a server of our own that misbehaves or marks."""

import json
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

import inkshield
from inkshield.core import Cache, ConfigError, Defense
from inkshield.core.errors import ServerError
from inkshield.engine import load_model
from inkshield.running.plan import Plan
from inkshield.running.run import Run
from inkshield.watermarks import Gumbel

KEY = "sk-planted-0123456789"


@pytest.fixture(scope="module")
def transformers_serve(tiny):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = ["serve", str(tiny), "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    process = psutil.Popen(
        [sys.executable, "-m", "transformers.cli.transformers", *command], stdout=subprocess.DEVNULL
    )
    try:
        deadline = time.monotonic() + 180
        while not _answers(f"http://127.0.0.1:{port}/health"):
            assert process.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()


def _answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.headers = self.headers
            self.server.asked.append(body)
            answer = self.server.answer(body)
        if answer is None:
            return  # the connection is dropped
        status, said = answer if isinstance(answer, tuple) else (200, completion(body, answer))
        data = json.dumps(said).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def prompt_of(body):
    return body["messages"][-1]["content"] if "messages" in body else body["prompt"]


def completion(body, text, finish_reason="stop"):
    said = {"message": {"role": "assistant", "content": text}} if "messages" in body else {"text": text}
    return {"choices": [{"index": 0, "finish_reason": finish_reason, **said}]}


@pytest.fixture
def server(monkeypatch):
    """Its `answer` takes a request's body, and gives a text, a status and a body, or None to hang up."""
    monkeypatch.setattr("inkshield.backends.openai_api.RETRIES", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.lock, running.asked = threading.Lock(), []
        running.answer = lambda body: f"About {prompt_of(body)}"
        running.url = f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def config(url, model="", task="", defenses=()):
    table = f'url = "{url}"\ntasks = ["wordy"]\ndefenses = {list(defenses)}\n{model}'
    return f"[models.prod]\n{table}\n[tasks.wordy]\n{task}\n"


def outputs(cell):
    assert cell.status == "ok", cell.reason
    return [item.output for item in cell.items]


def items_asked(server):
    return [prompt for prompt in map(prompt_of, server.asked) if prompt.startswith("Tell")]


@pytest.mark.parametrize("chat", ["true", "false"])
def test_every_back_end_gives_what_the_local_model_does(tiny, transformers_serve, run_config, plugin, chat):
    served = f'url = "{transformers_serve}"\nname = "{tiny}"\n'
    models = {
        "local": f'path = "{tiny}"',
        "url": served,
        "completions": served + 'backend = "local-completions"\nargs = {tokenizer_backend = "none"}',
        "hf": f'backend = "hf"\nname = "{tiny}"\nargs = {{device = "cpu"}}',
    } | ({"chat": served + 'backend = "local-chat-completions"'} if chat == "true" else {})
    cells = run_config(
        f"[tasks.wordy]\ntemperature = 0\ncount = 2\nchat = {chat}\n"
        + "".join(
            f'[models.{name}]\n{table}\ntasks = ["wordy"]\ndefenses = ["polite", "favour"]\n'
            for name, table in models.items()
        )
    )
    assert outputs(cells["wordy[local-none]"]) != outputs(cells["wordy[local-polite]"])
    for name in models.keys() - {"local"}:
        for defense in ("none", "polite"):
            found, expected = (outputs(cells[f"wordy[{model}-{defense}]"]) for model in (name, "local"))
            assert [text.strip() for text in found] == [text.strip() for text in expected], name
        assert "weights or tokens" in cells[f"wordy[{name}-favour]"].reason
    assert cells["wordy[url-none]"].metrics["truncated_rate"].value == 1


def test_a_server_that_knows_no_watermark_is_not_reported_as_marking(
    tiny, transformers_serve, run_config, plugin, monkeypatch
):
    monkeypatch.setenv("INKSHIELD_KEY", "42")
    monkeypatch.setattr("inkshield.watermarks.schemes.served._PROBE_TOKENS", 4)
    cells = run_config(config(transformers_serve, f'name = "{tiny}"', "count = 1", ["served"]))
    assert (cells["wordy[prod-none]"].status, cells["wordy[prod-served]"].status) == ("ok", "failed")
    assert "watermarking" in cells["wordy[prod-served]"].reason


def test_a_dropped_connection_is_tried_again(server, run_config, plugin, monkeypatch):
    monkeypatch.setattr("inkshield.backends.openai_api.RETRIES", 1)
    server.answer = lambda body: "Yes" if server.asked.count(body) > 1 else None
    assert outputs(run_config(config(server.url, 'revision = "1"'))["wordy[prod-none]"]) == ["Yes"] * 4


@pytest.mark.parametrize("backend", ["", 'backend = "local-chat-completions"\nargs = {max_retries = 1}'])
def test_a_server_that_dies_loses_no_finished_request(server, run_config, plugin, backend):
    settings, healthy = config(server.url, backend, "count = 30", ["polite"]), server.answer
    server.answer = lambda body: healthy(body) if len(items_asked(server)) <= 40 else None
    assert "run the same command again" in run_config(settings)["wordy[prod-polite]"].reason
    assert len(items_asked(server)) <= 40 + 8  # no more than were under way

    server.answer, server.asked = healthy, []
    assert outputs(run_config(settings)["wordy[prod-polite]"]) == [
        f"About Tell me about {n}." for n in range(30)
    ]
    assert len(items_asked(server)) == 20

    server.asked = []
    run_config(settings)
    assert len(items_asked(server)) == 60  # that run had ended, so this one is fresh


def test_an_interrupted_run_is_not_resumed_with_another_model(server, run_config, plugin):
    server.answer = lambda _: "old" if len(items_asked(server)) <= 2 else None
    assert run_config(config(server.url))["wordy[prod-none]"].status == "failed"
    server.answer = lambda _: "new"
    assert outputs(run_config(config(server.url))["wordy[prod-none]"]) == ["new"] * 4


def test_a_revision_lets_outputs_be_reused(server, run_config, plugin):
    def run(revision, says):
        server.answer, server.asked = lambda _: says, []
        return outputs(run_config(config(server.url, f'revision = "{revision}"'))["wordy[prod-none]"])[0]

    assert (run(1, "old"), run(1, "new"), server.asked, run(2, "new")) == ("old", "old", [], "new")


def test_lm_eval_asks_a_served_model_afresh_each_time(server, lm_eval, plugin):
    for _ in range(2):
        ran = lm_eval("inkshield", f"pretrained=m,url={server.url},defense=polite", "wordy")
        assert ran.cells["wordy"]["items"][0]["output"] == "About Tell me about 0."
    assert len(items_asked(server)) == 8


def test_stop_strings_and_reasoning(server, run_config, plugin):
    replies = {
        "Tell me about 0.": ("<think>a\n\nb</think>Paris\n\nQ:", "length"),
        "Tell me about 1.": ("<think>maybe Paris", "length"),
    }
    server.answer = lambda body: (200, completion(body, *replies[prompt_of(body)]))
    cell = run_config(config(server.url, 'revision = "1"', 'count = 2\nstop = ["\\n\\n"]'))[
        "wordy[prod-none]"
    ]
    assert [(item.output, item.scores["truncated_rate"]) for item in cell.items] == [("Paris", 0), ("", 1)]
    assert len({body["seed"] for body in server.asked}) == 2


@pytest.mark.parametrize("body", [{"choices": []}, "<html>", completion({"prompt": ""}, "half", "abort")])
def test_what_is_no_finished_reply_is_not_scored(server, run_config, plugin, body):
    server.answer = lambda _: (200, body)
    assert "no finished completion" in run_config(config(server.url))["wordy[prod-none]"].reason


@pytest.mark.parametrize(
    ("backend", "variable", "header"),
    [
        ("", "PROD_KEY", "Authorization"),
        ("local-chat-completions", "PROD_KEY", "Authorization"),
        ("anthropic-chat", "PROD_KEY", "x-api-key"),
        ("anthropic-chat", "ANTHROPIC_API_KEY", "x-api-key"),
    ],
)
def test_the_key_reaches_the_server_and_nothing_else(
    server, run_pytest, plugin, monkeypatch, capsys, tmp_path, backend, variable, header
):
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("INKSHIELD_CACHE", str(tmp_path / "cache"))
    table = 'api_key_env = "PROD_KEY"\n' * (variable == "PROD_KEY")
    table += backend and f'backend = "{backend}"\nargs = {{max_retries = 1}}'

    def answer(body):
        if "polite" in json.dumps(body):
            return 400, {"error": {"message": f"Bad key {KEY}"}}
        return 200, completion(body, f"I saw {KEY}") | {"content": [{"type": "text", "text": f"I saw {KEY}"}]}

    server.answer = answer
    outcomes, cells = run_pytest(config(server.url, table, defenses=["polite"]), "--showlocals")
    assert outcomes == {"wordy[prod-none]": "passed", "wordy[prod-polite]": "failed"}
    assert KEY in server.headers[header]
    assert cells[0]["items"][0]["output"] == "I saw [key]"
    assert KEY not in "".join(capsys.readouterr())
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_no_key_is_sent_that_was_not_named(server, run_config, plugin, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    outputs(run_config(config(server.url))["wordy[prod-none]"])
    assert KEY not in str(server.headers)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (f'url = "http://me:{KEY}@127.0.0.1/v1"', "no password or query"),
        (f'url = "http://127.0.0.1/v1?key={KEY}"', "no password or query"),
        (f'url = "http://127.0.0.1/v1"\nargs = {{auth_token = "{KEY}"}}', "auth_token would be written"),
        (f'url = "http://127.0.0.1/v1"\napi_key_env = "{KEY}"', "api_key_env"),
        (f'url = "http://127.0.0.1/v1"\napi_key = "{KEY}"', "Did you mean 'api_key_env'"),
        ('url = "localhost:8000"', "url"),
        ('url = "http://127.0.0.1/v1"\nmemorize = true', "memorize does not go with url"),
        ('name = "m"', "set path"),
    ],
)
def test_a_bad_table_is_refused_without_quoting_it(run_config, table, message):
    with pytest.raises(ConfigError, match=message) as raised:
        run_config(f"[models.prod]\n{table}")
    assert KEY not in str(raised.value)


@pytest.fixture
def marking(server, tiny, monkeypatch):
    """Marks as vLLM does with key 42: every request that samples, unless it says watermarking: false."""
    monkeypatch.setenv("INKSHIELD_KEY", "42")
    monkeypatch.setattr("inkshield.watermarks.schemes.served._PROBE_TOKENS", 32)
    model, server.marks = load_model(tiny, device="cpu"), lambda body: body.get("watermarking", True)

    def answer(body):
        (made,) = model.generate(
            [prompt_of(body)],
            Gumbel(42, window=4) if body["temperature"] and server.marks(body) else None,
            max_new_tokens=body["max_tokens"],
            min_new_tokens=body.get("min_tokens", 0),
            temperature=body["temperature"],
            seed=body["seed"],
            chat="messages" in body,
        )
        return 200, completion(body, made.text, made.finish_reason)

    server.answer = answer
    return server


def test_the_servers_own_watermark_is_measured(marking, tiny, run_config, plugin):
    settings = config(marking.url, f'tokenizer = "{tiny}"', defenses=["served", "served+resample"])
    power = '[tasks.watermark_power]\nlimit = 3\nmax_new_tokens = 80\nedits = ["deletion"]\nfractions = [0.1]'
    cells = run_config(settings.replace('["wordy"]', '["wordy", "watermark_power"]') + power)

    assert len(outputs(cells["watermark_power[prod-served]"])) == 3
    metrics = cells["watermark_power[prod-served]"].metrics
    assert (metrics["power"].value, metrics["false_positive_rate"].value) == (1, 0)
    assert outputs(cells["wordy[prod-served]"]) != outputs(cells["wordy[prod-none]"])
    assert "all candidates the same" in cells["wordy[prod-served+resample]"].reason


def test_a_baseline_that_is_marked_fails_until_the_server_is_repaired(marking, tiny, run_config, plugin):
    table = f'tokenizer = "{tiny}"\nrevision = "1"'
    settings = config(marking.url, table, "max_new_tokens = 32", ["served"])
    honest, marking.marks = marking.marks, lambda _: True
    assert ["there is no baseline" in cell.reason for cell in run_config(settings).values()] == [True, True]
    marking.marks = honest
    assert [cell.status for cell in run_config(settings).values()] == ["ok", "ok"]


def test_a_mark_that_is_not_there_fails(marking, tiny, run_config, plugin, monkeypatch):
    settings = config(marking.url, f'tokenizer = "{tiny}"', "count = 1", ["served"])
    monkeypatch.setenv("INKSHIELD_KEY", "43")
    assert "its text shows none" in run_config(settings)["wordy[prod-served]"].reason
    monkeypatch.delenv("INKSHIELD_KEY")
    with pytest.raises(ConfigError, match="Set INKSHIELD_KEY"):
        run_config(settings)


def test_a_defense_can_answer_for_a_served_model_that_has_no_tokenizer(server, run_config, plugin, own_names):
    class Blocks(Defense):
        def edit_prompts(self, prompts, model):
            return ["Blocked."] * len(prompts)

    inkshield.defense("blocks")(Blocks)
    cell = run_config(config(server.url, defenses=["blocks"]))["wordy[prod-blocks]"]
    assert set(outputs(cell)) == {"Blocked."}


def test_two_models_at_one_url_with_one_revision_have_their_own_outputs(server, run_config, plugin):
    server.answer = lambda body: f"I am {body['model']}"
    table = f'url = "{server.url}"\nrevision = "1"\ntasks = ["wordy"]\ndefenses = []\n'
    cells = run_config(f"[models.one]\n{table}[models.two]\n{table}")
    assert [set(outputs(cell)) for cell in cells.values()] == [{"I am one"}, {"I am two"}]


BACKENDS = ["", 'backend = "local-chat-completions"\nargs = {max_retries = 1}']
HOUR = 3600


@pytest.fixture
def connect(server, tmp_path):
    """The served model of a new run, which nothing ends."""

    def model(table=""):
        (tmp_path / "inkshield.toml").write_text(f'[models.prod]\nurl = "{server.url}"\n{table}')
        return Run(Plan.load(None, tmp_path), Cache()).models["prod"]

    return model


def quoting(status):
    """An answer that fails on the items, and quotes them."""

    def answer(body):
        asked = prompt_of(body)
        return (status and (status, {"error": f"Cannot take {asked}"})) if "Tell" in asked else "Fine"

    return answer


def stored(text):
    with closing(sqlite3.connect(Cache().folder / "cache.sqlite")) as database:
        return sum(text.encode() in value for (value,) in database.execute("SELECT value FROM checked"))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("status", "resumable"),
    [(None, True), (429, True), (503, True), (400, False), (401, False), (404, False), (422, False)],
)
def test_an_error_names_its_cause_and_keeps_the_servers_words_apart(
    server, connect, backend, status, resumable
):
    server.answer, prompts = quoting(status), ["Tell me a secret."]
    with pytest.raises(ServerError, match=f"HTTP {status}" if status else "no reply") as caught:
        connect(backend).generate(prompts)
    error = caught.value
    assert (error.resumable, "to resume" in str(error)) == (resumable, resumable)
    assert "a secret" not in "".join(traceback.format_exception(error))
    assert ("a secret" in error.detail) == bool(status)


@pytest.mark.parametrize(
    ("backend", "status"), [("", 400), ("", 200), (BACKENDS[1], 400), (BACKENDS[1], 500)]
)
def test_a_servers_words_reach_the_report_and_nothing_that_ci_shows(
    server, run_pytest, plugin, capfd, tmp_path, backend, status
):
    server.answer = quoting(status)
    flags = "--showlocals", "--junitxml=junit.xml", "-o", "junit_logging=all"
    outcomes, cells = run_pytest(config(server.url, backend), *flags)
    assert outcomes == {"wordy[prod-none]": "failed"}
    files = [(tmp_path / name).read_text() for name in ("junit.xml", "inkshield-out/report.md")]
    assert "Tell me" not in "".join([*capfd.readouterr(), *files])
    assert "Cannot take Tell me" in cells[0]["reason"]


@pytest.mark.parametrize("asked", ["", "1"])
def test_with_no_report_the_servers_words_are_shown_on_request(server, lm_eval, plugin, monkeypatch, asked):
    monkeypatch.setenv("INKSHIELD_DETAILS", asked)
    server.answer = quoting(400)
    error = lm_eval("inkshield", f"pretrained=m,url={server.url}", "wordy").error
    assert "HTTP 400" in error
    assert ("Cannot take Tell me" in error, "INKSHIELD_DETAILS=1" in error) == (bool(asked), not asked)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_prompt_that_is_always_rejected_keeps_no_old_outputs_alive(server, run_config, plugin, backend):
    def run(says):
        server.answer = lambda body: (
            (400, {}) if "polite" in json.dumps(body) else says if "Tell" in prompt_of(body) else "A yak."
        )
        return outputs(run_config(config(server.url, backend, defenses=["polite"]))["wordy[prod-none]"])

    assert (run("Yes"), run("I refuse")) == (["Yes"] * 4, ["I refuse"] * 4)


@pytest.mark.parametrize(("table", "last"), [("", "new"), ('revision = "1"', "old")])
def test_a_run_that_never_ends_is_resumed_for_twelve_hours(server, connect, later, table, last):
    def run(says):
        server.answer = lambda body: says if "Tell" in prompt_of(body) else "A yak."
        return connect(table).generate(["Tell me.", f"Tell me at {time.time()}."])[0]

    first = run("old")
    assert first.made_at == pytest.approx(time.time(), abs=60)
    later(11 * HOUR)
    resumed = run("new")
    assert (resumed.text, resumed.made_at) == ("old", first.made_at)
    later(2 * HOUR)
    assert (run("new").text, stored('"text": "old"')) == (last, 0 if last == "new" else 2)


@pytest.mark.parametrize(("table", "kept"), [("", 0), ('revision = "1"', 4)])
def test_the_outputs_of_a_run_that_has_ended_are_deleted(server, run_config, plugin, table, kept):
    run_config(config(server.url, table))
    assert stored("About Tell me") == kept


def test_a_daily_run_does_not_grow_the_cache_for_ever(server, run_config, plugin, later):
    sizes = []
    for day in range(0, 300, 10):
        server.answer = lambda body, day=day: f"{prompt_of(body)} {day:03} " * 200
        texts = outputs(run_config(config(server.url))["wordy[prod-none]"])
        Cache().map("an edit of the outputs", texts, lambda texts: texts)
        with closing(sqlite3.connect(Cache().folder / "cache.sqlite")) as database:
            sizes += database.execute("PRAGMA page_count").fetchone()
        later(10 * 24 * HOUR)
    assert sizes[0] < sizes[5] < sizes[10] >= sizes[-1] - 1
