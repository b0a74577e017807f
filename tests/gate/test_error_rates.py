"""The gate's promises, in short runs of its simulation and on a real model."""

import runpy
from pathlib import Path

from inkshield.core import Cache
from inkshield.core.config import Config
from inkshield.running.plan import Plan
from inkshield.running.run import Run

World = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gate.py"))["World"]


def test_unchanged_runs_seldom_fail_and_cost_little_more():
    worlds = [World(kind, per_cell=5) for kind in ("binary", "bounded", "skewed", "rare")]
    failed, generation = zip(*(world.rates(runs=25, seed=0) for world in worlds), strict=True)
    assert sum(failed) / len(worlds) <= 0.05
    assert max(generation) < 1.6


def test_more_samples_catch_a_loss_of_25_points_that_one_sample_misses():
    (confirmed, _), (plain, _) = (World(loss=0.25, extra_samples=n).rates(runs=40, seed=0) for n in (8, 0))
    assert confirmed >= 0.75
    assert plain < 0.6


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
