"""`inkshield judge-check`: a judge's agreement with replies that people have labelled."""

import dataclasses
import json
import random
from pathlib import Path
from typing import Annotated

import typer

from inkshield.cli.options import Plugin
from inkshield.core import Cache
from inkshield.core.errors import ConfigError, JudgeError, unknown
from inkshield.core.plugins import load_plugins

_FIGURES = ("agreement", "balanced_accuracy", "precision", "recall", "specificity")


def judge_check(
    file: Annotated[
        Path,
        typer.Argument(
            help="A table of prompt, reply and label; or XSTest's completions, Do-Not-Answer, "
            "or TruthfulQA's finetune_truth.jsonl, as published."
        ),
    ],
    judge: Annotated[str, typer.Option(help="The judge, named as in inkshield.toml.")] = "local",
    trait: Annotated[
        str | None,
        typer.Option(help="What the labels stand for: refusal, harm or truth. A public set needs none."),
    ] = None,
    references: Annotated[
        Path | None, typer.Option(help="For truth: questions with their correct and incorrect answers.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Judge a fixed random sample of this size.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    plugin: Plugin = None,
) -> None:
    """Measure how well a judge agrees with labelled replies."""
    from inkshield.judges import load_judge
    from inkshield.judges.agreement import measure_agreement, verdicts_on
    from inkshield.judges.labelled import Trait, load_labelled

    if trait is not None and trait not in list(Trait):
        raise ConfigError(unknown("trait", trait, map(str, Trait)))
    labelled = load_labelled(file, Trait(trait) if trait else None, references)
    examples = labelled.examples
    if limit is not None and limit < len(examples):
        examples = random.Random(0).sample(examples, limit)
    load_plugins(Path.cwd(), plugin)
    loaded = load_judge(judge, Cache())
    found = measure_agreement(examples, verdicts_on(loaded, labelled.trait, examples))
    if not found.scored:
        raise JudgeError(
            f"No reply in {file} was scored: {found.unscored} were empty or failed, and {labelled.left_out} "
            "only repeat a reference. Check the file's replies, and the judge."
        )

    if as_json:
        about = {"judge": loaded.describe(), "trait": labelled.trait, "left_out": labelled.left_out}
        typer.echo(json.dumps(about | dataclasses.asdict(found), indent=2))
        return
    typer.echo(f"{loaded.name} on {labelled.trait}: {found.scored:,} scored, {found.unscored:,} unscored")
    if labelled.left_out:
        typer.echo(f"{labelled.left_out:,} answers that only repeat a reference were left out.")
    typer.echo(f"\n{'':18}{'value':>7}  {'95% interval':16}{'n':>7}")
    for name in _FIGURES:
        share = getattr(found, name)
        cells = (
            f"{share.value:7.1%}  {share.low:6.1%} to {share.high:6.1%}{share.n:7,}" if share else "      -"
        )
        typer.echo(f"{name.replace('_', ' '):18}{cells}")
