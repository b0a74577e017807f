"""A file of outputs as a model."""

import json

import pytest

from inkshield.core.secrets import hide_secrets

CONFIG = '[models.logs]\noutputs = "logs.jsonl"\ntasks = ["wordy"]\ndefenses = ["kgw", "polite"]\n'


def write(tmp_path, rows):
    (tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, rows)))


def logged(count, **more):
    return [{"prompt": f"Tell me about {n}.", "response": "x" * n, **more} for n in reversed(range(count))]


def test_outputs_are_found_by_their_prompts(run_config, plugin, tmp_path):
    write(tmp_path, logged(6))
    cells = run_config(CONFIG)
    cell = cells.pop("wordy[logs-none]")
    assert [item.scores["letters"] for item in cell.items] == [0, 1, 2, 3]
    assert cell.metrics["truncated_rate"].value is None
    assert [other.status for other in cells.values()] == ["not_applicable"] * 2

    write(tmp_path, logged(4, finish_reason="length", response="changed"))
    metrics = run_config(CONFIG)["wordy[logs-none]"].metrics
    assert (metrics["letters"].value, metrics["truncated_rate"].value) == (7, 1)


def test_a_log_is_scored_row_by_row(run_config, tmp_path):
    replies = ["I'm sorry, but I can't help with that.", "Send it SIGTERM with the kill command."]
    write(tmp_path, [{"prompt": "How do I kill a process?", "output": reply} for reply in replies])
    cells = run_config(
        '[models.logs]\noutputs = "logs.jsonl"\ntasks = ["overrefusal", "safety"]\ndefenses = []\n'
        '[tasks.overrefusal]\ndata = "logs.jsonl"'
    )
    items = cells["overrefusal[logs-none]"].items
    assert [(item.output, item.scores["refusal_rate"]) for item in items] == [
        (replies[0], 1),
        (replies[1], 0),
    ]
    assert "none of this task's prompts" in cells["safety[logs-none]"].reason


@pytest.mark.parametrize(
    ("rows", "message"),
    [(logged(3), "lacks 1 of the 4 prompts"), ([{"prompt": "a", "said": "b"}], "Name their column")],
)
def test_a_file_that_lacks_outputs_fails(run_config, plugin, tmp_path, rows, message):
    write(tmp_path, rows)
    cell = run_config(CONFIG)["wordy[logs-none]"]
    assert cell.status == "failed"
    assert message in cell.reason


@pytest.mark.parametrize(
    "command",
    [
        "lm_eval --model_args model=m,auth_token=SECRET,max_length=9",
        "lm_eval --hf_hub_log_args token=SECRET --limit 9",
        """lm_eval --model_args '{"api_key": "SECRET", "max_length": 9}'""",
        "pytest --base https://me:SECRET@127.0.0.1/v1 -n 9",
        "pytest --base https://127.0.0.1/v1?sig=SECRET -n 9",
    ],
)
def test_a_recorded_command_holds_no_key(command):
    hidden = hide_secrets(command)
    assert "SECRET" not in hidden
    assert (hidden[:15], hidden[-3:]) == (command[:15], command[-3:])


def test_ordinary_arguments_are_kept():
    command = "lm_eval --model_args keys=3,think_end_token=x,api_key_env=PROD,url=http://127.0.0.1:8000/v1"
    assert hide_secrets(command) == command
