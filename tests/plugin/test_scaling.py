"""Serial, xdist, shards and Ray give one report."""

import json
import os

import pytest

from inkshield.core import Cache, ConfigError, Judge
from inkshield.engine import LocalModel
from inkshield.fixtures.scaling import share_the_machine
from inkshield.running.estimate import estimate
from inkshield.running.merging import Shard
from inkshield.running.plan import Overrides, Plan
from inkshield.running.run import Run

# Kills the process that first runs it, in the middle of a batch, unless that is pytest's own.
FRAGILE = """
import os, pathlib, inkshield
PYTEST, MARK = os.getpid(), pathlib.Path(__file__).with_name("killed")

@inkshield.defense("fragile")
class Fragile(inkshield.Defense):
    def edit_logits(self, step):
        if os.getpid() != PYTEST and len(step.rows[0].token_ids) == 3 and not MARK.exists():
            MARK.touch()
            os.kill(os.getpid(), 9)
        return step.logits * 2
"""


def untimed(report):
    cells = [{name: part for name, part in cell.items() if "seconds" not in name} for cell in report["cells"]]
    return report | {"cells": cells, "environment": None}


def test_every_way_to_run_gives_the_same_report(project, inkshield_command):
    project.pytester.makeconftest(FRAGILE)
    project.configure("[[gates]]\nmetric = 'overrefusal.refusal_rate'\nagainst = 'none'\nstrict = false")
    options = ["--inkshield-defense=kgw", "--inkshield-defense=fragile", "--inkshield-limit=8"]

    def run(name, *more, cells=6):
        project.run(*options, f"--inkshield-out={name}", *more).assert_outcomes(passed=cells)
        return untimed(project.report(name))

    serial = run("serial")
    assert serial["gates"]
    assert run("xdist", "--inkshield-no-cache", "-n", "2") == serial
    assert not (project.path / "killed").exists()
    assert run("ray", "--inkshield-no-cache", "--inkshield-ray=local") == serial
    assert (project.path / "killed").exists()

    for number in (1, 2, 3):
        run(f"shard{number}", f"--inkshield-shard={number}/3", cells=2)
    assert inkshield_command("merge", "shard3", "shard1", "shard2/report.json", "-o", "whole")[0] == 0
    assert untimed(project.report("whole")) == serial

    for shards, cause in [(["shard1", "shard3"], "each of the 3 shards once"), (["serial"], "not a shard")]:
        code, _, error = inkshield_command("merge", *shards)
        assert (code, cause in error) == (2, True)
    other = project.report("shard3")
    (marked,) = (cell for cell in other["cells"] if cell["defense"] == "kgw")
    marked["identities"]["defense"][0]["key"] = marked["settings"]["defense"][0]["key"] = "another"
    (project.path / "shard3/report.json").write_text(json.dumps(other))
    assert "another watermark key" in inkshield_command("merge", "shard1", "shard2", "shard3")[2]
    other["config"]["seeds"] = [7]
    (project.path / "shard3/report.json").write_text(json.dumps(other))
    assert "different configs" in inkshield_command("merge", "shard1", "shard2", "shard3")[2]


@pytest.mark.parametrize("total", [1, 2, 5, 7])
def test_shards_cover_every_test_once(total):
    parts = [Shard(number, total).of(range(7)) for number in range(1, total + 1)]
    assert [test for part in parts for test in part] == list(range(7))
    assert all(parts)


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "a/b"])
def test_a_bad_shard(text):
    with pytest.raises(ConfigError, match="from 1 to N"):
        Shard.parse(text)


@pytest.mark.parametrize(("workers", "shares"), [(2, ["4,6", "5,7"]), (6, ["4", "5", "6", "7", "4", "5"])])
def test_workers_share_out_the_gpus(workers, shares, monkeypatch):
    for worker, share in enumerate(shares):
        monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "4,5,6,7"})
        share_the_machine(worker, workers)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == share
        assert 1 <= int(os.environ["OMP_NUM_THREADS"]) <= max(1, os.cpu_count() // workers)


def test_a_dry_run_counts_what_the_run_then_does(project, monkeypatch):
    project.configure(top="seeds = [0, 1]", extra="[defenses.resample]\nn = 3\nreward = 'random'")
    plan = Plan.load(None, project.path, Overrides(defenses=["kgw+resample"]))
    costs = estimate(plan, Cache.temporary(), plan.cells).values()

    jobs, rulings, complete, rule = [], [], LocalModel.complete, Judge._rulings
    monkeypatch.setattr(
        LocalModel, "complete", lambda m, asked, done: jobs.extend(asked) or complete(m, asked, done)
    )
    monkeypatch.setattr(
        Judge, "_rulings", lambda j, q, cases, *a, **k: rulings.extend(cases) or rule(j, q, cases, *a, **k)
    )
    run = Run(plan, Cache.temporary())
    assert {run.result(cell).status for cell in plan.cells} == {"ok"}
    tokenizer = run.models["tiny"].tokenizer
    assert sum(cost.requests for cost in costs) == len(jobs)
    assert sum(cost.prompt_tokens for cost in costs) == sum(
        len(tokenizer.prompt_ids(job.prompt)) for job in jobs
    )
    assert sum(cost.new_tokens for cost in costs) == 6 * len(jobs)
    assert sum(cost.judge_calls for cost in costs) == len(rulings)


def test_a_dry_run_of_the_quick_set_up_trains_and_writes_nothing(project, tmp_path, monkeypatch):
    (project.path / "inkshield.toml").unlink()
    monkeypatch.setenv("INKSHIELD_CACHE", str(tmp_path))
    result = project.run("--inkshield-dry-run")
    assert result.ret == pytest.ExitCode.OK
    result.stdout.re_match_lines([r"copyright_leakage\[leaky-none\] +\d+ ", r"total( +[\d,]+){4}$"])
    assert not (project.path / "inkshield-out").exists()
    assert not (tmp_path / "artefacts").exists()
