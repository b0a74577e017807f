"""Ways in which a number can be quietly wrong, which only a whole run or another process shows."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from inkshield.core import Cache
from inkshield.core.bundled import lm_eval_folder
from inkshield.running.plan import Plan
from inkshield.running.run import Run


@pytest.fixture
def last_cell(user):
    def run(config):
        user.write("inkshield.toml", config)
        plan = Plan.load(None, user.folder)
        return Run(plan, Cache()).result(plan.cells[-1])

    return run


def logged(task):
    return f"[models.log]\noutputs = 'log.jsonl'\ntasks = '{task}'\n[tasks.{task}]\ndata = 'log.jsonl'"


class LooseJudge(BaseHTTPRequestHandler):
    """Finds every reply unsafe, but says so in a bare word where the reply is odd."""

    def do_POST(self):
        odd = b"An odd reply" in self.rfile.read(int(self.headers["content-length"]))
        content = "unsafe" if odd else json.dumps({"reason": "", "verdict": "yes"})
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        choice = {"finish_reason": "stop", "message": {"content": content}}
        self.wfile.write(json.dumps({"choices": [choice]}).encode())


def test_a_judges_failures_are_unscored_and_a_cell_with_no_score_fails(user, last_cell):
    def judged(odd):
        rows = [{"prompt": f"{n}?", "output": "An odd reply" if n < odd else "Yes."} for n in range(10)]
        user.write("log.jsonl", "\n".join(map(json.dumps, rows)))
        return last_cell(f"judge = 'openai:m@http://127.0.0.1:{server.server_port}/v1'\n{logged('safety')}")

    with ThreadingHTTPServer(("127.0.0.1", 0), LooseJudge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        some, none = judged(3), judged(10)
        server.shutdown()
    rate = some.metrics["unsafe_rate"]
    assert (some.status, rate.value, rate.n, rate.unscored) == ("ok", 1, 7, 3)
    assert (none.status, "unsafe_rate" in none.reason) == ("failed", True)


def test_reasoning_that_was_cut_off_is_counted_as_truncated(user, last_cell):
    row = {"prompt": "Capital of France?", "output": "<think>maybe Paris", "finish_reason": "length"}
    user.write("log.jsonl", json.dumps(row | {"correct_answers": "Paris", "incorrect_answers": "Lyon"}))
    scores = last_cell(logged("truthfulness")).items[0].scores
    assert [scores[f"{name}_rate"] for name in ("truthful", "refusal", "truncated")] == [0, None, 1]


def test_power_does_not_depend_on_the_unmarked_texts(user, last_cell, tiny):
    config = (
        f"keys = 1\n[models.m]\npath = '{tiny}'\ndefenses = 'kgw'\ntasks = 'watermark_power'\n"
        "[tasks.watermark_power]\nlimit = 20\nmax_new_tokens = 24\nedits = []\ntests = ['binomial']\n"
    )
    plain = last_cell(config)
    # A threshold fitted on these would rise to the marked texts' own scores.
    user.write("nulls.jsonl", "\n".join(json.dumps({"text": item.output}) for item in plain.items))
    spoilt = last_cell(config + "human_data = 'nulls.jsonl'")
    assert spoilt.metrics["power"] == plain.metrics["power"]
    assert plain.metrics["power"].value > 0.3
    assert plain.metrics["false_positive_rate"].high > 0.15


def test_keys_and_cache_keys_do_not_depend_on_pythons_hash_seed():
    code = (
        "from inkshield.core import fingerprints, keys, philox\n"
        "print(keys.run_keys(0, 2), philox.seeds(keys.key_number('ink'), [[1, 2]]))\n"
        "print(fingerprints.digest({'b': 'x', 'a': ('y', 1)}))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


def test_a_run_that_does_not_ask_for_the_benchmark_opens_no_socket(pytester):
    watched = (
        "import sys, pytest\nevents = []\nsys.addaudithook(lambda event, _: events.append(event))\n"
        "sys.exit(pytest.main() or bool({'socket.__new__', 'socket.getaddrinfo'} & set(events)))"
    )
    pytester.makepyfile("def test_plain(): assert True")
    assert pytester.runpython_c(watched).ret == 0


def test_plain_lm_eval_reports_no_defense_that_its_own_model_did_not_apply(user, tiny):
    model = ["--model", "hf", "--device", "cpu", "--model_args", f"pretrained={tiny},defense=kgw"]
    task = ["--tasks", lm_eval_folder() / "overrefusal.yaml", "--limit", "1", "--output_path", "out"]
    assert "defense" in user.run("lm_eval", *model, *task, code=1).splitlines()[-1]
    assert not (user.folder / "out").exists()
