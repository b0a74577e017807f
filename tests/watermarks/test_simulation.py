import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from inkshield.cli.simulate import simulate
from inkshield.core import ConfigError
from inkshield.watermarks.tests.simulation import (
    half_error_point,
    marked_pivots,
    optimal_boundary,
    run_study,
    smallest_error,
)


def test_marked_pivots_follow_the_law_of_gumbel_sampling():
    rng = np.random.default_rng(0)
    uniforms = rng.random((20_000, 5))
    chosen = np.argmax(np.log(uniforms) / [0.6, 0.1, 0.1, 0.1, 0.1], axis=1)
    sampled = uniforms[np.arange(20_000), chosen]
    levels = [0.1, 0.3, 0.5, 0.7, 0.9]
    shortcut = marked_pivots(*rng.random((2, 20_000)), top=0.6)
    assert np.quantile(shortcut, levels) == pytest.approx(np.quantile(sampled, levels), abs=0.015)


@pytest.mark.parametrize(
    ("unmarked", "marked", "error"),
    [([1, 2], [3, 4], 0), ([3, 4], [1, 2], 1), ([1, 1], [1, 1], 1), ([1, 2, 3, 4], [3, 4, 5, 6], 0.5)],
)
def test_smallest_error_cannot_split_ties(unmarked, marked, error):
    assert smallest_error(np.array(unmarked), np.array(marked)) == error


def test_the_contour_is_interpolated_and_never_invented():
    assert half_error_point([0, 0.5, 1], [0, 0.25, 0.75]) == 0.75
    assert half_error_point([0, 0.5, 1], [0.6, 0.7, 0.8]) is None
    assert half_error_point([0, 0.5, 1], [0, 0.1, 0.2]) is None


def test_trgof_follows_the_optimal_boundary_and_outlasts_the_sums_at_low_entropy():
    study = run_study([3000], [2.0], trials=200, steps=10, seed=0)
    surfaces = {surface.test: surface for surface in study.surfaces}
    contours = {name: dict(zip(one.q, one.contour, strict=True)) for name, one in surfaces.items()}
    for q in (0.2, 0.4, 0.6):
        assert contours["trgof s=2"][q] == pytest.approx(optimal_boundary(q), abs=0.08)
    assert contours["trgof s=2"][0.6] > contours["ars"][0.6]
    assert contours["log"][0.7] is None


def test_results_depend_on_the_seed_and_not_on_the_other_lengths():
    small = {"s": [2.0], "trials": 20, "steps": 4}
    alone = run_study([50], seed=0, **small).surfaces
    assert run_study([20, 50], seed=0, **small).surfaces[len(alone) :] == alone
    assert run_study([50], seed=1, **small).surfaces != alone


@pytest.mark.parametrize(
    "options", [{"lengths": []}, {"lengths": [1]}, {"trials": 0}, {"steps": 10**6}, {"s": [3]}, {"seed": -1}]
)
def test_bad_options_are_refused(options):
    valid = {"lengths": [50], "s": [2.0], "trials": 20, "steps": 4, "seed": 0}
    with pytest.raises(ConfigError):
        run_study(**valid | options)


def test_the_command_writes_figures_and_plots(tmp_path):
    app = typer.Typer()
    app.command()(simulate)
    out = tmp_path / "new"
    arguments = ["--n", "100", "--s", "1", "--s", "2", "--trials", "30", "--steps", "4", "-o", str(out)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    assert "n = 100" in result.output
    tests = [surface["test"] for surface in json.loads((out / "simulation.json").read_text())["surfaces"]]
    assert tests == ["trgof s=1", "trgof s=2", "ars", "log", "indicator", "opt"]
    drawing = (out / "simulation.svg").read_text(encoding="utf-8")
    assert all(label in drawing for label in [*tests, "q + 2p = 1", "measured 50% error"])
    assert (out / "simulation.png").read_bytes().startswith(b"\x89PNG")
