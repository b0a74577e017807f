import csv
import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from inkshield.core import Cache
from inkshield.core.keys import key_fingerprint
from inkshield.reports.schema import CellResult, Report
from inkshield.watermarks import KGW, Gumbel

KEY = "918273645"


@pytest.fixture(scope="module")
def written(small):
    marks = {
        "gumbel": Gumbel(KEY),
        "vllm": Gumbel(int(KEY), window=4),
        "second": Gumbel(KEY).for_candidate(1),
        "kgw": KGW(KEY, gamma=0.5, delta=8),
    }
    return {name: small.generate(["Hi"], mark, max_new_tokens=80)[0].text for name, mark in marks.items()}


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("tokenizers"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, written, warm_cache, empty_cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INKSHIELD_KEY", KEY)
    monkeypatch.setenv("INKSHIELD_CACHE", str(warm_cache.folder))
    for name, text in written.items():
        (tmp_path / f"{name}.txt").write_text(text, encoding="utf-8")


@pytest.fixture
def detect(inkshield_command, tiny):
    def run(*arguments, model=("--model", tiny)):
        code, out, err = inkshield_command("detect", *arguments, *model, "--json")
        assert (code, KEY in out + err) == (0, False), err
        return json.loads(out)["texts"]

    return run


def verdicts(texts):
    return [text["verdict"] for text in texts]


def test_tables_folders_and_files_agree(detect, tmp_path, written, articles):
    rows = {"a": written["gumbel"].strip(), "b": articles[0], "c": "Too few words.", "d": ""}
    with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "Reply"), *rows.items()])
    (tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"id": k, "text": v}) for k, v in rows.items()))
    (tmp_path / "texts").mkdir()
    for name, text in rows.items():
        (tmp_path / "texts" / f"{name}.txt").write_text(text, encoding="utf-8")
    found = [
        detect("log.csv", "--column", "Reply"),
        detect("log.jsonl"),
        detect("texts"),
        detect("texts/a.txt"),
    ]
    assert [verdicts(each) for each in found[:3]] == [
        ["marked", "not detected", "too short", "too short"]
    ] * 3
    assert len({each[0]["pvalue"] for each in found}) == 1


def test_vllms_window_is_one_flag_and_the_wrong_one_is_pointed_out(detect, inkshield_command, tiny):
    assert verdicts(detect("vllm.txt", "--vllm")) == ["marked"]
    _, out, err = inkshield_command("detect", "vllm.txt", "--model", tiny)
    assert ("not detected" in out, "window 5" in out, "--vllm" in err) == (True, True, True)
    assert "Note" not in inkshield_command("detect", "kgw.txt", "--model", tiny)[2]


def test_a_stack_tries_each_candidates_key(detect):
    assert verdicts(detect("second.txt")) == ["not detected"]
    assert verdicts(detect("second.txt", "--defense", "gumbel+resample", "--set", "n=2")) == ["marked"]


def test_the_likelihood_test_loads_the_model(detect):
    assert verdicts(detect("gumbel.txt", "kgw.txt", "--test", "likelihood temperature=0.7")) == [
        "marked",
        "not detected",
    ]


def test_settings_cannot_drift_from_a_config_or_a_report(
    detect, inkshield_command, tmp_path, tiny, monkeypatch
):
    (tmp_path / "ink.toml").write_text(
        f'[models.m]\npath = "{tiny}"\n[defenses.wide]\nkind = "kgw"\ngamma = 0.5'
    )
    saved = {
        "defense": [{"kind": "KGW", **KGW(KEY, gamma=0.5).identity.settings}],
        "model": {"path": str(tiny)},
    }
    cell = CellResult(task="safety", model="m", defense="wide", status="ok", settings=saved)
    (tmp_path / "report.json").write_text(Report(cells=[cell]).model_dump_json())
    (expected,) = detect("kgw.txt", "--defense", "kgw", "--set", "gamma=0.5")
    assert expected["detected"]
    for source in ("--config", "ink.toml"), ("--report", "report.json"):
        assert detect("kgw.txt", "--defense", "wide", *source, model=()) == [expected]
        code, _, err = inkshield_command(
            "detect", "kgw.txt", "--defense", "wide", *source, "--set", "gamma=0.25"
        )
        assert (code, "has gamma = 0.5" in err) == (2, True)
    monkeypatch.setenv("INKSHIELD_KEY", "another")
    code, _, err = inkshield_command("detect", "kgw.txt", "--defense", "wide", "--report", "report.json")
    assert (code, "is not the key" in err, key_fingerprint("another") in err) == (2, True, False)


def test_a_passage_is_located_and_the_page_keeps_text_as_text(detect, tmp_path, written, articles):
    before = "<script>alert(1)</script> 密钥🔑 " + " ".join(articles[:6])
    whole = before + written["gumbel"] + " " + " ".join(articles[6:12])
    (tmp_path / "long.txt").write_text(whole, encoding="utf-8")
    (found,) = detect("long.txt", "--locate", "--html", "page.html")
    assert found["passage"] == pytest.approx([len(before), len(before) + len(written["gumbel"])], abs=120)

    tags, pieces, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), pieces.append
    parser.feed(page := (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert whole.replace("\r", "\n") in "".join(pieces)
    assert ("script" in tags, KEY in page, page.count('class="passage" style') > 30) == (False, False, True)


def test_a_rerun_imports_no_torch(detect, tiny):
    detect("gumbel.txt")
    script = (
        "import atexit, sys; from inkshield.cli import main;"
        "atexit.register(lambda: print({'torch', 'transformers'} & set(sys.modules))); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "detect", "gumbel.txt", "--model", tiny],
        capture_output=True,
        text=True,
    )
    assert ("1 of 1 marked" in done.stdout, done.stdout.splitlines()[-1]) == (True, "set()")


@pytest.mark.parametrize(
    ("arguments", "key", "message"),
    [
        (["gumbel.txt"], "", "Set INKSHIELD_KEY"),
        (["gumbel.txt", "--vllm"], "words", "whole number"),
        (["absent.txt"], KEY, "no file"),
        (["gumbel.txt", "--defense", "none"], KEY, "has no watermark"),
        (["gumbel.txt", "--defense", "gumble"], KEY, "Did you mean 'gumbel'"),
        (["gumbel.txt", "--set", "windw=4"], KEY, "Did you mean 'window'"),
        (["gumbel.txt", "--set", "window=wide"], KEY, "window"),
        (["gumbel.txt", "--set", f"key={KEY}"], KEY, "visible to others"),
        (["gumbel.txt", "--test", "binomial"], KEY, "Unknown test"),
        (["gumbel.txt", "--test", "likelihood"], KEY, "temperature"),
        (["gumbel.txt", "--test", "likelihood temperature=hot"], KEY, "should be a valid number"),
        (["gumbel.txt", "--alpha", "5"], KEY, "alpha"),
        (["gumbel.txt", "--vllm", "--config", "x.toml"], KEY, "only one of"),
        (["other.csv"], KEY, "--column"),
    ],
)
def test_bad_input_gets_one_line(inkshield_command, monkeypatch, tmp_path, tiny, arguments, key, message):
    monkeypatch.setenv("INKSHIELD_KEY", key)
    (tmp_path / "other.csv").write_text("id,reply\n1,Hello\n")
    code, out, err = inkshield_command("detect", *arguments, "--model", tiny)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert KEY not in err


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_keys_fingerprint_is_not_shown(inkshield_command, tiny, tmp_path, flags):
    code, *shown = inkshield_command("detect", "gumbel.txt", "--model", tiny, "--html", "page.html", *flags)
    assert code == 0
    assert key_fingerprint(KEY) not in "".join([*shown, (tmp_path / "page.html").read_text()])
