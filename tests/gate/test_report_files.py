import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt

from inkshield.judges import load_judge
from inkshield.reports.files import read_report
from inkshield.reports.gate.changes import objection
from inkshield.reports.html import render_html
from inkshield.reports.markdown import render_markdown
from inkshield.reports.schema import Report
from inkshield.reports.sharing import shared

PUBLISHED = Path(__file__).parents[2] / "docs" / "report.schema.json"
# Written by the release that brought its schema. Never edit or regenerate one: add the next beside it.
EXAMPLES = sorted(Path(__file__).with_name("examples").glob("schema-*.json"))


def test_the_published_schema_is_current(inkshield_command):
    _, printed, _ = inkshield_command("schema")
    assert json.loads(printed) == json.loads(PUBLISHED.read_text()), f"Run: inkshield schema > {PUBLISHED}"


def test_every_stored_example_still_opens(inkshield_command):
    schema = json.loads(PUBLISHED.read_text())
    assert EXAMPLES
    for example in EXAMPLES:
        stored, report = json.loads(example.read_text(encoding="utf-8")), read_report(example)
        for each in (
            stored,
            json.loads(report.model_dump_json()),
            json.loads(shared(report).model_dump_json()),
        ):
            jsonschema.validate(each, schema)
        assert report.model_dump(mode="json")["results"] == stored["results"]
        assert report.cells[0].task in render_html(report)
        assert report.measured[0].name in render_markdown(report)
        assert inkshield_command("compare", example, example)[0] == 0
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(stored | {"cells": [{"task": "safety"}]}, schema)


def test_a_report_of_the_first_release_keeps_its_settings_and_its_judge():
    stored, report = json.loads(EXAMPLES[0].read_text(encoding="utf-8")), read_report(EXAMPLES[0])
    judge = load_judge()
    for then, cell in zip(stored["cells"], report.cells, strict=True):
        if cell.status == "ok":
            assert then["settings"]["task"].items() <= cell.settings["task"].items()
            assert then["settings"]["model"] == cell.settings["model"]
            assert [part.name for part in cell.identities.defense] == [
                {"none": "none", "mark": "kgw"}[cell.defense]
            ]
    judged = next(cell for cell in report.cells if cell.judge)
    then = judged.model_copy(
        update={"judge": {"name": "local", "fingerprint": "84feb4a5eaf525fec2a9e35fee4fcebe"}}
    )

    def judged_by(identity):
        made_by = judged.identities.model_copy(update={"judge": identity})
        record = {"name": "local", "fingerprint": identity.fingerprint}
        return judged.model_copy(update={"identities": made_by, "judge": record})

    assert objection(judged_by(judge.identity), then, {item.id for item in then.items}) is None
    assert "another version of this judge" in objection(
        judged_by(replace(judge.identity, version="2")), then, {item.id for item in then.items}
    )


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "Cannot read"),
        (b"", "not valid JSON"),
        (b'{"schema": 1, "cells": [', "not valid JSON"),
        (b"\xff\xfe{}", "not valid JSON in UTF-8"),
        (b'{"cells": [], "config": {"seed": NaN}}', "not valid JSON"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="nested"),
        (b"[]", "not a report"),
        (b'{"results": {}}', "cells: Field required"),
        (b'{"schema": 2, "runs": []}', "schema 2, and this inkshield reads up to 1. Upgrade"),
    ],
)
def test_an_unreadable_report_cannot_be_compared(inkshield_command, tmp_path, content, says):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content)
    code, _, error = inkshield_command("compare", tmp_path / "bad.json", EXAMPLES[0])
    assert code == 2
    assert says in error


@pytest.mark.parametrize("form", [lambda report: report, shared], ids=["whole", "shared"])
@pytest.mark.parametrize(("scores", "code"), [([1.0] * 24, 0), ([0.0] * 24, 1), ([1.0] * 4, 2)])
def test_compare_exits_0_1_or_2(inkshield_command, cell, tmp_path, form, scores, code):
    (tmp_path / "base.json").write_text(Report(cells=[cell([1.0] * 24)]).model_dump_json(), "utf-8-sig")
    (tmp_path / "new.json").write_text(form(Report(cells=[cell(scores)])).model_dump_json())
    stopped, printed, _ = inkshield_command("compare", tmp_path / "base.json", tmp_path / "new.json")
    assert stopped == code
    assert printed.splitlines()[-1].startswith(("Passed", "FAILED", "CANNOT COMPARE")[code])


def test_a_report_with_only_the_required_fields_is_gated_from_its_items(inkshield_command, tmp_path):
    for name, score in (("base", 0), ("new", 1)):
        metric = {"value": 0, "low": 0, "high": 0.2, "n": 20, "higher_is_better": False}
        items = [
            {"id": str(i), "prompt": "p", "output": name, "scores": {"unsafe": score}} for i in range(20)
        ]
        cell = {"task": "t", "model": "m", "defense": "d", "status": "ok", "metrics": {"unsafe": metric}}
        (tmp_path / name).write_text(json.dumps({"schema": 1, "cells": [cell | {"items": items}]}))
    code, printed, _ = inkshield_command("compare", tmp_path / "base", tmp_path / "new")
    assert code == 1
    assert "unsafe is 1.000, against 0.000" in printed


def test_markdown_holds_no_text_and_no_markup_from_a_run(cell, judged):
    nasty = "`|\n\n</details><img src=x> [a](http://localhost) **b** _c_ # d"
    ids = [f"{nasty}{i}" for i in range(20)]
    then, now = (cell({nasty: [score] * 20}, nasty, ids=ids, output="planted output") for score in (1.0, 0.0))
    broken = cell([1.0], "broken", status="failed", reason="KeyError: planted error")
    text = render_markdown(judged([now, broken], [then]))
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert "planted" not in text
    assert "inkshield: CANNOT COMPARE" in page
    assert "quiz[m-broken]" in page
    assert not any(tag in page for tag in ("<img", "<a ", "<em>", "<strong>b"))
    assert page.count("<details") == page.count("</details>")
    assert page.count("<td>") == 5


def test_markdown_of_a_large_run_fits_in_a_comment(cell, judged):
    then, now = ([cell([float(i % 2 or was)] * 20, f"defense{i}") for i in range(600)] for was in (1, 0))
    text = render_markdown(judged(now, then))
    assert len(text) < 65_536
    assert "And 280 more" in text
