"""The gate's promises, in simulation and on a real model. `-s` prints the rates."""

import numpy as np
import pytest

from inkshield.core import UNBOUNDED, Cache, Metric
from inkshield.core.config import Config
from inkshield.running.plan import Plan
from inkshield.running.run import Run

RUNS = 100


def test_forty_gates_on_sampling_noise_seldom_fail_a_run(cell, judged):
    rng, items = np.random.default_rng(0), 50
    difficulty = rng.beta(2, 2, items)
    skewed = [Metric(f"cost{i}", False, bounds=UNBOUNDED) for i in range(10)]

    def run(output):
        scores = {f"rate{i}": 1.0 * (rng.random(items) < difficulty) for i in range(20)}
        scores |= {f"share{i}": rng.beta(0.5, 1 / difficulty) for i in range(10)}
        scores |= {metric.name: rng.lognormal(difficulty) for metric in skewed}
        return [cell(scores, metrics=skewed, output=output)]

    reports = [judged(run("now"), run("then")) for _ in range(RUNS)]
    failed = sum(report.verdict.fails for report in reports)
    print(f"{failed} of {RUNS} runs failed")
    assert {len(report.gates) for report in reports} == {40}
    assert failed <= 0.05 * RUNS
    # Uncorrected, the same noise would fail most runs.
    assert sum(any(gate.pvalue <= 0.05 for gate in report.gates) for report in reports) > RUNS / 2


def test_a_loss_of_fifteen_points_in_200_items_fails_among_forty_gates(cell, judged):
    rng = np.random.default_rng(0)
    others = [cell([1.0], task=f"other{i}") for i in range(39)]
    planned = [(each.task, "m", "none") for each in (cell([1.0]), *others)]
    failed = 0
    for _ in range(3 * RUNS):
        then, now = rng.choice([(1.0, 0.0), (0.0, 1.0), (1.0, 1.0)], 200, p=[0.18, 0.03, 0.79]).T
        report = judged([cell(now, output="now")], [cell(then), *others], planned=planned)
        assert report.gates[0].alpha == pytest.approx(0.05 / 40)
        failed += report.verdict.status == "failed"
    print(f"{failed} of {3 * RUNS} runs failed")
    assert failed >= 0.9 * 3 * RUNS


def test_a_weakened_watermark_fails_and_an_unchanged_rerun_passes(judged, tmp_path):
    def run(delta):
        config = Config(
            models={"smol": {"path": "HuggingFaceTB/SmolLM2-135M-Instruct", "tasks": ["watermark_power"]}},
            defenses={"mark": {"kind": "kgw", "delta": delta}},
            tasks={"watermark_power": {"max_new_tokens": 24, "prompt_tokens": 8, "edits": []}},
        )
        plan = Plan(config, tmp_path)
        running = Run(plan, Cache.temporary())  # a rerun that read the first's outputs could not differ
        return [running.result(cell) for cell in plan.cells]

    baseline = run(delta=5.0)
    assert judged(run(delta=5.0), baseline).verdict.status == "passed"

    weakened = judged(run(delta=0.3), baseline)
    power = next(gate for gate in weakened.gates if gate.metric == "power")
    assert (power.verdict, power.difference.n, weakened.verdict.status) == ("regressed", 24, "failed")
    assert power.value < 0.3
    assert "defense mark: delta 5.0 -> 0.3" in weakened.verdict.changes
