import json

import pytest

from inkshield.core import Cache, Judge
from inkshield.running.plan import Plan
from inkshield.running.reporting import build_report
from inkshield.running.run import Run


class WordJudge(Judge):
    """Says yes to a question if the reply names it, and fails on a reply that says "fail"."""

    def rule(self, question, cases):
        return [None if "fail" in case.reply else question in case.reply for case in cases]


@pytest.fixture
def word_judge():
    return WordJudge()


@pytest.fixture
def run_config(tmp_path, tiny, word_judge, monkeypatch):
    """Runs the tiny model under a config, and returns the report as it was saved and its cells by name."""
    monkeypatch.setattr("inkshield.running.run.load_judge", lambda *_: word_judge)

    def run(defenses, tasks, rest="", top=""):
        model = f'path = "{tiny}"\ndefenses = {json.dumps(defenses)}\ntasks = {json.dumps(tasks)}'
        (tmp_path / "inkshield.toml").write_text(f"{top}\n[models.m]\n{model}\n{rest}")
        plan = Plan.load(None, tmp_path)
        running = Run(plan, Cache())
        running.expect(plan.cells)
        report = build_report(plan, map(running.result, plan.cells), plan.not_applicable, "pytest")
        for error in running.errors.values():
            raise error
        report = type(report).model_validate_json(report.model_dump_json())
        return report, {(cell.task, cell.defense): cell for cell in report.cells}

    return run
