"""`inkshield lm-eval` and `inkshield tasks-dir`."""

import typer

from inkshield.core.bundled import lm_eval_folder

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def lm_eval(context: typer.Context) -> None:
    """Run lm-eval, with its own flags, and with the inkshield model and tasks registered."""
    from inkshield.adapter.command import run_lm_eval

    for path in run_lm_eval(context.args):
        print(f"Report: {path}")


def tasks_dir() -> None:
    """Print the folder of the tasks' YAML files, for lm-eval's --include_path."""
    print(lm_eval_folder())
