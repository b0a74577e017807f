"""`inkshield simulate`: the model-free study of where each Gumbel test stops working."""

from pathlib import Path
from typing import Annotated

import typer


def simulate(
    n: Annotated[
        list[int] | None,
        typer.Option("--n", help="Pivots per text. Repeatable.", show_default="100, 1000, 10000"),
    ] = None,
    s: Annotated[
        list[float] | None,
        typer.Option("--s", help="Tr-GoF's divergence, from -1 to 2. Repeatable.", show_default="2"),
    ] = None,
    trials: Annotated[int, typer.Option(help="Simulated texts at each point of the grid.")] = 1_000,
    steps: Annotated[int, typer.Option(help="Grid steps from 0 to 1, for both p and q.")] = 20,
    seed: Annotated[int, typer.Option(help="The same seed gives the same figures.")] = 0,
    out: Annotated[
        Path, typer.Option("--out", "-o", file_okay=False, help="Folder for simulation.json, .svg and .png.")
    ] = Path("inkshield-out"),
) -> None:
    """Map how sparse and how faint a Gumbel mark each test can detect. Needs no model."""
    from rich.console import Console
    from rich.table import Table

    from inkshield.reports.simulation import write_study
    from inkshield.watermarks.tests.simulation import optimal_boundary, run_study

    out.mkdir(parents=True, exist_ok=True)  # fail before the long part, not after it
    study = run_study(n or [100, 1_000, 10_000], s or [2.0], trials=trials, steps=steps, seed=seed)

    longest = max(surface.n for surface in study.surfaces)
    surfaces = [surface for surface in study.surfaces if surface.n == longest]
    table = Table(
        "q",
        "q + 2p = 1",
        *(surface.test for surface in surfaces),
        title=f"p at 50% error, n = {longest:,} (higher is better)",
        caption="-: the error does not cross 50% for p in [0, 1]",
    )
    for row, q in enumerate(surfaces[0].q):
        points = [q, optimal_boundary(q), *(surface.contour[row] for surface in surfaces)]
        table.add_row(*("-" if point is None else f"{point:.3f}" for point in points))
    Console().print(table)
    for path in write_study(study, out):
        typer.echo(f"Wrote {path}")
