"""Files as people save them, and files past a limit, on their way through the commands."""

import csv
import io
import json
import subprocess
import sys

import pytest

from inkshield.core import Cache
from inkshield.running.plan import Plan
from inkshield.running.run import Run

ROWS = [
    ("Why, though?", "I can't help with that.", "yes"),
    ("007", "NA", "no"),
    ("为什么天是蓝的?", 'Because of "scattering";\nblue light bends most.', "no"),
]


def table(header=("prompt", "response", "label"), rows=ROWS, before="", **dialect):
    text = io.StringIO(before)
    text.read()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


SAVED = {
    "excel.csv": "\ufeff" + table(delimiter=";", lineterminator="\r\n"),
    "typed.csv": table((" Prompt", "RESPONSE ", "Label"), [(), *ROWS, ("", "", "")]),
    "tabs.tsv": table(delimiter="\t"),
    "lines.jsonl": "\r\n\r\n".join(json.dumps(row) for row in csv.DictReader(io.StringIO(table()))),
}


@pytest.mark.parametrize("name", SAVED)
def test_detect_judge_check_and_a_file_of_outputs_read_it_as_the_clean_file(
    name, tiny, inkshield_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INKSHIELD_KEY", "ink")

    def read(file, text):
        (tmp_path / file).write_bytes(text.encode())
        config = f"[models.m]\noutputs = '{file}'\ntasks = 'overrefusal'\n[tasks.overrefusal]\n"
        (tmp_path / "inkshield.toml").write_text(config + f"data = '{file}'")
        plan = Plan.load(None, tmp_path)
        items = Run(plan, Cache()).result(plan.cells[0]).items
        detected = inkshield_command("detect", file, "--defense", "kgw", "--model", tiny, "--json")[1]
        checked = json.loads(inkshield_command("judge-check", file, "--trait", "refusal", "--json")[1])
        texts = json.loads(detected)["texts"]
        assert len(items) == len(texts) == checked["scored"] == len(ROWS)
        assert all(text.pop("id").startswith(f"{file}, line ") for text in texts)
        return items, texts, checked

    assert read(name, SAVED[name]) == read("clean.csv", table())


def sweep(name, **sizes):
    values = ", ".join(f"{option} = {list(range(1, size + 1))}" for option, size in sizes.items())
    return f"[defenses.{name}]\nkind = 'kgw'\nsweep = {{ {values} }}\n"


PAST_A_LIMIT = {
    "1,000,000 characters": None,  # a file with no end
    "64 levels": "a." * 100_000 + "a = 1",
    "depth exceeded": "a = " + "[" * 100_000 + "]" * 100_000,
    "the limit is 1,000": sweep("wide", delta=10_000, window=10_000),
    "over 10,000 defenses": "".join(sweep(f"d{number}", delta=1000) for number in range(100)),
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_a_config_past_a_limit_is_refused_under_a_cap_on_memory_and_time(message, tmp_path):
    text = PAST_A_LIMIT[message]
    (tmp_path / "big.toml").write_text(text or "")
    capped = [
        "sh",
        "-c",
        'ulimit -d 1000000; ulimit -t 30; OMP_NUM_THREADS=1 exec "$@"',
        "sh",
        sys.executable,
    ]
    command = [*capped, "-m", "pytest", f"--inkshield-config={'big.toml' if text else '/dev/zero'}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr


def test_detect_refuses_a_text_past_its_limit(tiny, tmp_path, inkshield_command, monkeypatch):
    monkeypatch.setenv("INKSHIELD_KEY", "ink")
    (tmp_path / "long.txt").write_text("word " * 1_000_001)
    code, _, error = inkshield_command("detect", tmp_path / "long.txt", "--model", tiny)
    assert (code, "long.txt is over the limit of 5,000,000 characters" in error) == (2, True)
