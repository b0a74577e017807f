"""What would fail a cell after training is found before it."""

import json
import shutil
import threading
import tomllib
import typing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from inkshield.core import Cache
from inkshield.core.errors import ModelError
from inkshield.core.hub import snapshot
from inkshield.running.plan import Plan
from inkshield.running.preflight import _hub_has_weights
from inkshield.running.run import Run

COMMIT = "a" * 40
RULING = {"message": {"content": '{"reason": "", "verdict": "no"}'}, "finish_reason": "stop"}


class Services(BaseHTTPRequestHandler):
    """A hub whose models are named for what they have, and a judge that knows one model."""

    def do_GET(self):
        model, file = self.path.split("/")[2], self.path.rpartition("/")[2]
        if model == "gated" or (model == "half-gated" and file != "config.json"):
            self.reply(401, {}, {"X-Error-Code": "GatedRepo"})
        elif file == "config.json" or (model, file) == ("sharded", "model.safetensors.index.json"):
            self.reply(200, {}, {"ETag": '"1"', "X-Repo-Commit": COMMIT})
        else:
            self.reply(404, {}, {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def do_POST(self):
        model = json.loads(self.rfile.read(int(self.headers["content-length"])))["model"]
        self.server.judged += 1
        self.reply(404 if model == "retired" else 200, {"choices": [RULING] if model == "current" else []})

    def reply(self, status, body, headers=()):
        text = json.dumps(body).encode()
        self.send_response(status)
        for header in dict(
            headers, **{"Content-Type": "application/json", "Content-Length": len(text)}
        ).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text)

    def log_message(self, *_):
        pass


@pytest.fixture
def services(tiny, monkeypatch, tmp_path):
    from huggingface_hub import constants

    from inkshield.core import hub

    with ThreadingHTTPServer(("127.0.0.1", 0), Services) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        server.url, server.judged = f"http://127.0.0.1:{server.server_port}", 0
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_TOKEN", "not-a-token")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
        monkeypatch.setattr(hub, "_hub_is_away", lambda: False)
        monkeypatch.setattr(hub, "_hub_commit", hub._hub_commit.__wrapped__)
        yield server
        server.shutdown()


@pytest.fixture
def first_cell(services, tiny, tmp_path, monkeypatch):
    """Runs a cell that needs nothing but training, and returns its result and how often it trained."""
    shutil.copytree(tiny, tmp_path / "pickled")
    (tmp_path / "pickled/model.safetensors").rename(tmp_path / "pickled/pytorch_model.bin")

    def run(config, judge="openai:current@URL/v1"):
        trained = []

        def learn(model, epochs, options, folder):
            trained.append(folder)
            shutil.copytree(tiny, folder, dirs_exist_ok=True)
            (folder / "training.json").write_text("{}")

        monkeypatch.setattr("inkshield.copyright.trainer.learn_texts", learn)
        (tmp_path / "inkshield.toml").write_text(
            f"judge = '{judge}'\n[models.leaky]\npath = '{tiny}'\nmemorize = {{ rank = 0 }}\ndefenses = []\n"
            "tasks = 'structured_output'\n[tasks.structured_output]\nlimit = 1\nmax_new_tokens = 1\n"
            f"[models.later]\n{config}".replace("URL", services.url).replace("TINY", f"path = '{tiny}'")
        )
        running = Run(Plan.load(None, tmp_path), Cache())
        running.expect(running.plan.cells)
        return running.result(running.plan.cells[0]), len(trained)

    return run


SAFETY = "tasks = 'safety'\n"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (SAFETY + "path = 'org/gated'", "hf auth login"),
        (SAFETY + "path = 'org/half-gated'", "hf auth login"),
        (SAFETY + "path = 'org/pickled'", "no safetensors"),
        (SAFETY + "path = 'pickled'", "no safetensors"),
        (SAFETY + "TINY\nadapter = 'pickled'", "no adapter_config.json"),
        (SAFETY + "url = 'URL/v1'\napi_key_env = 'UNSET_KEY'", "UNSET_KEY"),
        (SAFETY + "TINY\n[defenses.contrastive]\nspecialist = 'org/gated'", "org/gated"),
        (SAFETY + "TINY\n[defenses.resample]\nreward = 'perplexity:org/pickled'", "org/pickled"),
        (SAFETY + "TINY\n[tasks.safety]\ndata = 'lost.csv'", "lost.csv"),
        ("tasks = 'text_quality'\nTINY\n[tasks.text_quality]\nscorer = 'org/gated'", "org/gated"),
        ("tasks = 'watermark_power'\nTINY\n[tasks.watermark_power]\nedits = ['translation']", "flan-t5"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_fault_of_a_later_cell_is_found_before_training(first_cell, config, message):
    result, trainings = first_cell(config)
    assert (result.status, trainings) == ("failed", 0)
    assert "[later-" in result.reason and message in result.reason


def test_a_specialist_of_another_family_is_found_before_training(first_cell, tiny, tmp_path):
    file = shutil.copytree(tiny, tmp_path / "other") / "tokenizer.json"
    file.write_text(file.read_text("utf-8").replace("<jupyter_code>", "<other>"), "utf-8")
    result, trainings = first_cell(SAFETY + "TINY\n[defenses.contrastive]\nspecialist = 'other'")
    assert not trainings and "another tokenizer" in result.reason


@pytest.mark.parametrize(
    ("judge", "message"), [("anthropic:retired", "HTTP 404"), ("openai:mute@URL/v1", "gave no ruling")]
)
def test_a_judge_is_tried_before_training(first_cell, judge, message):
    result, trainings = first_cell(SAFETY + "TINY", judge)
    assert not trainings and message in result.reason


def test_a_sound_set_up_trains_and_a_cached_one_is_not_checked(first_cell, services):
    for expected in (1, 0):
        result, trainings = first_cell(SAFETY + "path = 'org/sharded'")
        assert (result.reason, trainings, services.judged) == (None, expected, 1)


def test_copyshields_judge_is_a_model_that_the_sdk_still_lists(inkshield_command, tmp_path):
    from anthropic.resources.messages.messages import DEPRECATED_MODELS
    from anthropic.types import Model

    inkshield_command("init", tmp_path, "--paper", "copyshield")
    name = tomllib.loads((tmp_path / "inkshield.toml").read_text())["judge"].removeprefix("anthropic:")
    assert name in set(typing.get_args(typing.get_args(Model)[0])) - DEPRECATED_MODELS.keys()


def test_trgofs_model_has_safetensors_on_the_hub(inkshield_command, tmp_path):
    inkshield_command("init", tmp_path, "--paper", "trgof")
    (model,) = tomllib.loads((tmp_path / "inkshield.toml").read_text())["models"].values()
    try:
        found = snapshot(model["path"])
    except ModelError:
        pytest.skip("needs a hub that has this model")
    assert _hub_has_weights(found)
