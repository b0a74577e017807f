"""`inkshield lm-eval`."""

import typer

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def lm_eval(context: typer.Context) -> None:
    """Run lm-eval, with its own flags, and with the inkshield model and tasks registered."""
    from inkshield.adapter.command import run_lm_eval

    for path in run_lm_eval(context.args):
        print(f"Report: {path}")
