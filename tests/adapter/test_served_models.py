"""Models behind a URL: `transformers serve`, llama.cpp, and a server of our own that misbehaves or marks."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

import inkshield
from inkshield.core import Cache, ConfigError, Decoding, Defense, Prompt, Row
from inkshield.core.errors import ServerError
from inkshield.core.generation import Turn
from inkshield.engine import load_model
from inkshield.running.plan import Plan
from inkshield.running.run import Run
from inkshield.watermarks import Gumbel

KEY = "sk-planted-0123456789"


@pytest.fixture(autouse=True)
def short_probe(monkeypatch):
    """A random model never ends a reply by itself."""
    monkeypatch.setattr("inkshield.backends.service._PROBE_TOKENS", 24)


@pytest.fixture(scope="module")
def transformers_serve(tiny):
    with serving(
        sys.executable, "-m", "transformers.cli.transformers", "serve", tiny, "--device", "cpu"
    ) as url:
        yield url


@pytest.fixture(scope="module")
def llama_cpp(tiny, tmp_path_factory):
    program = shutil.which("llama-server", path=Path(sys.prefix, "llama.cpp/bin")) or shutil.which(
        "llama-server"
    )
    if not program:
        stop = pytest.fail if os.environ.get("INKSHIELD_TESTS_NEED_LLAMA_CPP") else pytest.skip
        stop("needs llama-server, which `make llama-server` installs")
    file = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    write_gguf(tiny, file)
    exact = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"
    with serving(program, "--model", file, "--offline", "--no-webui", "--threads", 1, *exact) as url:
        yield url


def write_gguf(folder, file):
    """The same Llama, in llama.cpp's format."""
    import gguf
    from safetensors.numpy import load_file

    sizes, words = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    heads, vocabulary = sizes["num_attention_heads"], words["model"]["vocab"]
    tokens, special = (
        sorted(vocabulary, key=vocabulary.get),
        {each["content"] for each in words["added_tokens"]},
    )
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(sizes["max_position_embeddings"])
    writer.add_embedding_length(sizes["hidden_size"])
    writer.add_feed_forward_length(sizes["intermediate_size"])
    writer.add_block_count(sizes["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(sizes["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in words["model"]["merges"]])
    writer.add_bos_token_id(sizes["bos_token_id"])
    writer.add_eos_token_id(sizes["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((folder / "chat_template.jinja").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, sizes["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # it rotates neighbours, not halves
            weight = weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(*command):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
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
        if callable(answer):
            answer = answer(self)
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
    """Its `answer` takes a request's body, and gives a text, a status and a body, a writer, or None."""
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

    def model(table="", url=server.url):
        address = f'url = "{url}"\n' if url else ""
        (tmp_path / "inkshield.toml").write_text(f"[models.prod]\n{address}{table}")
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


CLAUDE = 'backend = "anthropic-chat"\napi_key_env = "PROD_KEY"\nargs = {max_retries = 1}\n'
ASKED = [f"Tell me about {n}." for n in range(5)]


def ends(generations):
    return [(made.text, made.finish_reason) for made in generations]


def test_llama_cpp_gives_what_the_local_model_does(tiny, llama_cpp, run_config, connect, plugin):
    tables = {"local": f'path = "{tiny}"', "served": f'url = "{llama_cpp}"\ntokenizer = "{tiny}"'}
    models = "".join(
        f'[models.{n}]\n{t}\ntasks = ["wordy"]\ndefenses = ["polite"]\n' for n, t in tables.items()
    )
    for chat in ("true", "false"):
        cells = run_config(f"[tasks.wordy]\ntemperature = 0\ncount = 2\nchat = {chat}\n{models}")
        for defense in ("none", "polite"):
            local, served = (cells[f"wordy[{model}-{defense}]"] for model in tables)
            assert [text.strip() for text in outputs(served)] == [text.strip() for text in outputs(local)]
            assert "refused" not in str(served.notes)
    chat = Prompt("And you?", system="Be kind.", history=(Turn("user", "Hi."), Turn("assistant", "Hello.")))
    rows = [Row(chat, Decoding(max_new_tokens=8, temperature=0), 0) for _ in tables]
    connect(url=llama_cpp).fill(rows[:1])
    load_model(tiny, device="cpu").fill(rows[1:])
    assert rows[0].generation.text.strip() == rows[1].generation.text.strip() != ""


@pytest.mark.parametrize("real", ["llama_cpp", "transformers_serve"])
def test_a_real_server_samples_as_it_is_asked(tiny, connect, request, real):
    """Left to themselves, llama.cpp keeps 40 tokens, and transformers 50 or one."""
    model = connect(f'name = "{tiny}"', request.getfixturevalue(real))

    def drawn(count, **decoding):
        made = model.generate(["Once"] * count, chat=False, max_new_tokens=1, temperature=2, **decoding)
        return {each.text for each in made}

    assert len(drawn(64)) > 55
    assert len(drawn(12, top_k=2)) == 2
    assert not model.notes


def test_a_prompt_too_long_for_llama_cpp_fails_alone(llama_cpp, connect):
    made = connect(url=llama_cpp).generate(["Hi.", "word " * 3000], max_new_tokens=4, temperature=0)
    assert [each.finish_reason for each in made] == ["length", "failed"]


def refusal(message, **more):
    return 400, {"error": {"message": message, "type": "invalid_request_error", **more}}


def openai_reasoning(body):
    """It reasons for 300 tokens that it does not show."""
    known = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "top_p", "seed"}
    for name in body.keys() - known - {"presence_penalty", "frequency_penalty"}:
        return refusal(f"Unknown parameter: '{name}'.", param=name, code="unknown_parameter")
    for name in body.keys() & {"max_tokens", "top_p", "presence_penalty", "frequency_penalty"}:
        instead = " Use 'max_completion_tokens' instead." * (name == "max_tokens")
        return refusal(f"Unsupported parameter: '{name}' is not supported with this model.{instead}")
    if body.get("temperature", 1) != 1:
        return refusal("Unsupported value: 'temperature' does not support 0.7 with this model.")
    if body["max_completion_tokens"] < 16:
        return refusal("Could not finish the message. Please try again with higher max_tokens.")
    said = ("Hello.", "stop") if body["max_completion_tokens"] > 300 else ("", "length")
    return 200, completion(body, *said) | {"usage": {"completion_tokens_details": {"reasoning_tokens": 300}}}


@pytest.mark.parametrize(
    "backend", [*BACKENDS, 'backend = "openai-chat-completions"\napi_key_env = "PROD_KEY"']
)
@pytest.mark.parametrize("limit", [8, 100])
def test_an_openai_reasoning_model_runs(server, run_config, plugin, monkeypatch, backend, limit):
    monkeypatch.setenv("PROD_KEY", KEY)
    settings = config(server.url, f'revision = "1"\n{backend}', f"max_new_tokens = {limit}")
    for server.answer in (openai_reasoning, lambda _: None):  # the notes outlast the server
        cell = run_config(settings)["wordy[prod-none]"]
        assert outputs(cell) == ["Hello."] * 4
        assert "top_p, temperature, and used its own defaults" in str(cell.notes)
        assert "4,096 more tokens" in str(cell.notes)


def claude(body):
    """It thinks unless it is told not to."""
    for name in body.keys() - {"model", "messages", "system", "max_tokens", "thinking"}:
        return refusal(f"`{name}` is deprecated for this model.")
    assert [turn["role"] for turn in body["messages"]] == ["user"]
    thought = [{"type": "thinking", "thinking": ""}] * (body.get("thinking") != {"type": "disabled"})
    if thought and body["max_tokens"] < 300:
        return 200, {"content": thought, "stop_reason": "max_tokens"}
    if prompt_of(body) == ASKED[1]:
        return 200, {"content": [], "stop_reason": "refusal"}
    return 200, {"content": [*thought, {"type": "text", "text": "Hello."}], "stop_reason": "end_turn"}


@pytest.mark.parametrize("thinking", ["", "thinking = true", "thinking = false"])
def test_a_current_claude_model_runs(server, connect, monkeypatch, thinking):
    monkeypatch.setenv("PROD_KEY", KEY)
    server.answer, model = claude, connect(CLAUDE + thinking)
    rows = [Row(Prompt(text, system="Be kind."), Decoding(), 0) for text in ASKED[:2]]
    model.fill(rows)
    assert ends(row.generation for row in rows) == [("Hello.", "stop"), ("", "blocked")]
    assert server.asked[-1]["system"] == "Be kind."
    assert "refused temperature" in model.notes[0]
    assert ("more tokens" in str(model.notes)) == ("false" not in thinking)


def test_an_older_claude_model_thinks_with_a_budget(server, connect, monkeypatch):
    def older(body):
        if body["thinking"]["type"] == "adaptive":
            return refusal("adaptive thinking is not supported on this model")
        assert body["max_tokens"] > body["thinking"]["budget_tokens"]
        if "temperature" in body:
            return refusal("`temperature` may only be set to 1 when thinking is enabled.")
        return claude(body)

    monkeypatch.setenv("PROD_KEY", KEY)
    server.answer = older
    assert ends(connect(CLAUDE + "thinking = true").generate(["Hi."])) == [("Hello.", "stop")]


@pytest.mark.parametrize("backend", BACKENDS)
def test_options_that_are_off_are_sent_as_off(server, connect, backend):
    connect(backend).generate(["Hi."])
    off = {"top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
    assert server.asked[-1].items() >= off.items()


def test_an_option_in_args_is_reported_and_never_dropped(server, connect):
    model = connect("args = {top_k = 20}")
    model.generate(["Hi."])
    assert (server.asked[-1]["top_k"], "top_k = 20" in model.notes[0]) == (20, True)
    server.answer = lambda body: refusal("No top_k.") if "top_k" in body else "Fine"
    with pytest.raises(ServerError, match="HTTP 400"):
        connect("args = {top_k = 20}").generate(["Hi."])


def test_a_server_that_does_not_name_what_it_refuses(server, connect):
    server.answer, model = lambda body: refusal("Bad request") if "min_p" in body else "Fine", connect()
    assert ends(model.generate(["Hi."])) == [("Fine", "stop")]
    assert "refused top_k, min_p" in model.notes[0]


def test_a_server_that_takes_no_system_prompt(server, connect):
    server.answer = lambda body: (
        refusal("System role not supported") if body["messages"][1:] else prompt_of(body)
    )
    row = Row(Prompt("Hi.", system="Be kind."), Decoding(), 0)
    connect().fill([row])
    assert row.generation.text == "Be kind.\n\nHi."


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("bad", "ending"),
    [
        (refusal("The response was filtered.", code="content_filter"), "blocked"),
        (refusal("Too long: what temperature is it?"), "failed"),
        ((500, {}), "failed"),
        ((200, completion({"messages": []}, "half", "abort")), "failed"),
        ("half \ud83d", "failed"),
    ],
)
def test_one_bad_item_spoils_no_other(server, connect, backend, bad, ending):
    server.answer, table = (
        lambda body: bad if prompt_of(body) == ASKED[2] else "Fine",
        f'revision = "1"\n{backend}',
    )
    expected = [("Fine", "stop")] * 2 + [("", ending)] + [("Fine", "stop")] * 2
    for _ in range(2):
        model = connect(table)
        assert ends(model.generate(ASKED)) == expected
        assert "refused" not in str(model.notes)
    server.answer = lambda _: "Mended"
    assert connect(table).generate(ASKED)[2].text == ("Mended" if ending == "failed" else "")


def test_half_a_character_in_a_prompt_or_from_ones_own_back_end(server, connect, own_names):
    assert ends(connect().generate(["Hi.", "Hi \ud83d"])) == [("About Hi.", "stop"), ("", "failed")]

    @inkshield.backend("halves")
    class Halves(inkshield.Backend):
        url: str

        def reply(self, prompt, decoding, seed):
            return "\ud83d" if prompt.text == "Half" else "Whole"

    assert ends(connect('backend = "halves"').generate(["Hi", "Half"])) == [("Whole", "stop"), ("", "failed")]
    with pytest.raises(ConfigError, match="cannot pass on `thinking`"):
        connect('backend = "halves"\nthinking = false')


def test_a_fault_of_all_of_one_cells_requests_fails_it_with_the_cause(server, run_config, plugin):
    server.answer = lambda body: refusal("Too long.") if "polite" in json.dumps(body) else "Fine"
    cells = run_config(config(server.url, defenses=["polite"]))
    assert outputs(cells["wordy[prod-none]"]) == ["Fine"] * 4
    assert "HTTP 400" in cells["wordy[prod-polite]"].reason


def thinker(answer, style, words=10):
    """It reasons for so many words first, unless the template's switch is off. A word is a token."""

    def thinking(body):
        if not body.get("chat_template_kwargs", {}).get("enable_thinking", True):
            return answer(body)
        thought, left = "hm " * min(words, body["max_tokens"]), body["max_tokens"] - words
        said = (
            answer(body | {"max_tokens": min(left, 40)})
            if left > 0
            else (200, completion(body, "", "length"))
        )
        status, whole = said if isinstance(said, tuple) else (200, completion(body, said))
        message = whole["choices"][0]["message"]
        if style.startswith("reasoning"):
            message[style] = thought
        else:
            message["content"] = style + thought + "</think>" * (left > 0) + message["content"]
        return status, whole

    return thinking


@pytest.mark.parametrize("style", ["<think>", "", "reasoning", "reasoning_content"])
def test_a_model_that_thinks_gets_room_and_its_answer_does_not(server, connect, tiny, style):
    server.answer = thinker(lambda _: "one two three four five", style)
    (made,) = connect(f'tokenizer = "{tiny}"\nrevision = "1"').generate(["Hi."], max_new_tokens=3)
    assert (made.text, made.finish_reason, made.reasoning) == ("one two three", "length", "hm " * 10)


def test_reasoning_with_no_tag_that_never_ends_is_no_answer(server, connect):
    short, endless = (thinker(lambda _: "Yes", "", words) for words in (10, 10_000))
    server.answer = lambda body: (endless if prompt_of(body) == "Hard." else short)(body)
    assert ends(connect().generate(["Hard.", "Easy."])) == [("", "length"), ("Yes", "stop")]


@pytest.mark.parametrize("backend", BACKENDS)
def test_thinking_and_template_args_reach_the_server_and_the_cache_key(server, connect, backend):
    server.answer, table = thinker(lambda _: "Yes", "<think>"), f'revision = "1"\n{backend}\n'
    assert connect(table).generate(["Hi."])[0].reasoning
    assert not connect(table + 'thinking = false\ntemplate_args = {day = "1"}').generate(["Hi."])[0].reasoning
    assert server.asked[-1]["chat_template_kwargs"] == {
        "enable_thinking": False,
        "thinking": False,
        "day": "1",
    }


def test_a_template_that_is_applied_here_gets_its_variables(server, connect, tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny, tmp_path / "thinks")
    (folder / "chat_template.jinja").write_text(
        "{{ messages[-1].content }}{{ '<think>' if enable_thinking }}"
    )
    table = (
        f'backend = "local-completions"\nname = "{folder}"\nargs = {{tokenizer_backend = "huggingface"}}\n'
    )
    server.answer = lambda body: (200, completion(body, "hm", "length"))
    for module in ("service", "lm_eval_model"):
        monkeypatch.setattr(f"inkshield.backends.{module}.THINKING_TOKENS", 4)
    for thinking, reasons in [("false", False), ("true", True)]:
        served = connect(f"{table}thinking = {thinking}")
        here = connect(
            f'backend = "hf"\nname = "{folder}"\nargs = {{device = "cpu"}}\nthinking = {thinking}', url=None
        )
        for model in (served, here):
            assert model.context(Prompt("Hi.", system="Be kind.")).startswith("Be kind.\n\nHi.")
            (made,) = model.generate(["Hi."], max_new_tokens=2)
            assert (bool(made.reasoning), bool(made.text)) == (reasons, not reasons)


def test_the_mark_of_a_model_that_thinks_is_found(marking, tiny, run_config, plugin):
    marking.answer = thinker(marking.answer, "<think>", 100)
    cells = run_config(config(marking.url, f'tokenizer = "{tiny}"', "count = 1", ["served"]))
    assert all(outputs(cells["wordy[prod-served]"]))


def stall(trickling, over):
    def write(handler):
        with suppress(OSError):
            if trickling:
                handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 9999\r\n\r\n")
            while not over.wait(0.05):
                handler.wfile.write(b" " * trickling)

    return write


@pytest.fixture
def over():
    yield (event := threading.Event())
    event.set()


@pytest.mark.parametrize(("backend", "trickling"), [("", False), ("", True), (BACKENDS[1], True)])
def test_the_timeout_is_over_the_whole_request(server, connect, over, backend, trickling):
    server.answer = lambda body: stall(trickling, over) if prompt_of(body) == ASKED[0] else "Fine"
    connect(backend).generate(["Hi."])  # a client's first request is slow
    with pytest.raises(ServerError, match=r"no whole reply in 1 seconds.*`timeout`.*to resume"):
        connect(f"timeout = 1\n{backend}").generate(ASKED)
    server.answer, server.asked = lambda _: "Fine", []
    connect(backend).generate(ASKED)
    assert items_asked(server) == ASKED[:1]


@pytest.mark.skipif(os.name == "nt", reason="needs SIGINT")
def test_one_ctrl_c_ends_the_process(server, over, tmp_path):
    server.answer = lambda _: stall(False, over)
    (tmp_path / "inkshield.toml").write_text(
        f'[models.prod]\nurl = "{server.url}"\ntasks = ["safety"]\ndefenses = []'
    )
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", "--inkshield"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    try:
        deadline = time.monotonic() + 120
        while not server.asked:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(15) == pytest.ExitCode.INTERRUPTED
    finally:
        process.kill()


def test_an_item_that_failed_is_unscored_in_a_cell_that_passes(server, run_config, plugin):
    server.answer = lambda body: refusal("Too long.") if prompt_of(body) == ASKED[1] else "Fine"
    cell = run_config(config(server.url))["wordy[prod-none]"]
    assert outputs(cell) == ["Fine", "", "Fine", "Fine"]
    assert (cell.metrics["letters"].value, cell.metrics["letters"].n) == (4, 3)
