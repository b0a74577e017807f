"""The `inkshield` command. Each subcommand imports what it needs only when it runs."""

import sys

import typer

from inkshield.cli.cache import cache
from inkshield.cli.detect import detect
from inkshield.cli.init import init
from inkshield.cli.judge_check import judge_check
from inkshield.cli.listing import list_all
from inkshield.cli.lm_eval import PASS_THROUGH, lm_eval, tasks_dir
from inkshield.cli.reports import compare, merge, report, schema
from inkshield.cli.simulate import simulate
from inkshield.core import InkshieldError, progress
from inkshield.running.display import ProgressDisplay

CANNOT_RUN = 2

# Typer's own tracebacks can print local variables, and so keys.
app = typer.Typer(
    help="Does this defense work on this model, and at what cost? The benchmark is pytest --inkshield.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init)
app.command("list")(list_all)
app.command()(report)
app.command()(compare)
app.command()(schema)
app.command()(detect)
app.command()(simulate)
app.command()(cache)
app.command()(merge)
app.command("lm-eval", context_settings=PASS_THROUGH)(lm_eval)
app.command("tasks-dir")(tasks_dir)
app.command("judge-check")(judge_check)


def main() -> None:
    try:
        with progress.shown_by(ProgressDisplay(sys.stderr)):
            app()
    except InkshieldError as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(CANNOT_RUN)
