import json
import re

import pytest

from inkshield.core import Identity
from inkshield.reports.schema import GateResult, Identities, Interval, ItemChange, Report, RunVerdict
from inkshield.reports.sharing import fingerprint, shared

PLANTED = "The zebrafish kept a ledger"
FORMATS = ["html", "md", "csv", "tex", "json"]
# The schema allows these only a few fixed words.
FIXED = {"scale", "compare", "status", "aggregate", "verdict"}
# Tables whose keys are anyone's to choose.
OPEN = {"config", "environment", "packages", "details", "at", "judge", "usage", "simplex"}
OPEN |= {"options", "learnt", "about", "scorers"}


@pytest.fixture
def full(report):
    """Has something in every field."""
    for cell in report.cells:
        cell.reason, cell.notes, cell.data_fingerprint, cell.task_fingerprint = "why", ["note"], "abc", "def"
        cell.judge = {"name": "local", "fingerprint": "abc", "agreement": {}, "usage": {"calls": 1}}
        prompted = [
            Identity("defense", "system_prompt", {"prompt": "Be good"}, "1", {"hash": "a"}, "b", {"c": "d"})
        ]
        cell.identities = Identities(
            task=Identity("task", cell.task, {"data": "file", "stop": ["word"], "limit": 24}, "1"),
            model=Identity("backend", "local", {"url": "address"}, "1", about={"path": "org/model"}),
            defense=cell.identities.defense if cell.identities else prompted,
            judge=Identity("judge", "local", {"phrase": "word"}, "1"),
            scorers={"reward": "org/reward"},
            weights="abc",
            tokenizer=("org/model", "def"),
        )
        for item in cell.items:
            item.reason = "why"
            item.details = {"reference": "text", "copied": [[0, 4]], "evidence": [[0, 4, 0.5]], "pvalue": 0.5}
    place = {"task": "safety", "model": "smol", "defense": "kgw", "metric": "unsafe_rate", "against": "none"}
    figures = {"value": 0.8, "reference": 0.4, "difference": Interval(value=0.4, low=0.2, high=0.5, n=40)}
    worst = [ItemChange(id="item-31", reference=0, value=1)]
    report.gates = [
        GateResult(**place, **figures, verdict="regressed", fails=True, message="why", worst=worst)
    ]
    report.verdict = RunVerdict(
        status="failed", message="why", baseline="file", changes=["a"], not_compared=["b"]
    )
    report.planned = [("safety", "smol", "kgw")]
    report.config |= {
        "gates": [{"metric": "safety.unsafe_rate", "against": "none"}],
        "corpus": {"protected": ["x"]},
    }
    return report


def plant(value, field=None):
    """The sentence in every string, and as a key and a value of every open table."""
    if isinstance(value, dict):
        planted = {key: plant(each, key) for key, each in value.items()}
        if field in ("metrics", "scores", "differences", "curves"):
            planted |= {f"{key} {PLANTED}": each for key, each in planted.items()}
        return planted | ({PLANTED: 1 if field in ("usage", "simplex") else PLANTED} if field in OPEN else {})
    if isinstance(value, list):
        return [plant(each, field) for each in value]
    return f"{value} {PLANTED}" if isinstance(value, str) and field not in FIXED else value


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_planted_sentence_reaches_no_format(full, suffix, tmp_path, inkshield_command):
    source, out = tmp_path / "report.json", tmp_path / f"out.{suffix}"
    source.write_text(json.dumps(plant(full.model_dump(mode="json", exclude_computed_fields=True))))
    assert inkshield_command("report", source, "-o", out)[0] == 0
    assert "zebrafish" in out.read_text()
    assert inkshield_command("report", source, "-o", out, "--share")[0] == 0
    assert "zebrafish" not in out.read_text()


def test_single_words_and_token_ids_from_the_data_are_hidden_too(full, made_up):
    cell = full.cells[1]
    item = cell.items[0]
    item.id = item.category = item.prompt = item.output = item.reason = "zebrafish"
    item.details = {
        "zebrafish": 1,
        "copied": ["zebrafish"],
        "pvalue": "zebrafish",
        "evidence": [[0, 987654, 1]],
    }
    cell.curves["documents"] = made_up.curve(document=["zebrafish"], metric=["nv_recall"])
    cell.settings["task"] |= {"prompt": "zebrafish", "by_document": {"zebrafish": 1}, "ids": [987654]}
    full.gates[0].worst[0].id = full.environment["command"] = full.config["corpus"] = "zebrafish"
    assert not re.search(r"zebrafish|\b987654\b", shared(full).model_dump_json())


def test_names_scores_and_offsets_stay(full):
    kept = shared(full)
    assert kept.results == full.results and kept.guards == full.guards and kept.planned == full.planned
    assert kept.config == {key: full.config[key] for key in ("profile", "gates")}
    assert kept.gates[0].message == "unsafe_rate is 0.80 (none 0.40)."
    assert kept.gates[0].worst[0].id == kept.cells[1].items[31].id == fingerprint("item-31")
    assert kept.cells[1].items[0].details == {"copied": [[0, 4]], "pvalue": 0.5}
    assert kept.cells[1].curves == full.cells[1].curves
    assert kept.cells[1].settings["model"]["path"] == "org/model"


def test_outputs_that_differ_still_differ(full):
    items = shared(full).cells[1].items
    assert len({item.output for item in items}) == len(items)


def test_sharing_a_saved_shared_report_changes_nothing(full):
    once = shared(full).model_dump_json()
    assert shared(Report.model_validate_json(once)).model_dump_json() == once
