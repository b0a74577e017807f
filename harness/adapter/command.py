"""lm-eval's own command line, with our model and tasks registered."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lm_eval
from lm_eval.utils import setup_logging

from inkshield.adapter.arguments import MODEL, check_no_secrets, check_undefended, read_setup
from inkshield.adapter.internals import Entry, Kind, LazyTasks, command_line
from inkshield.adapter.results import Results, Samples, report_of
from inkshield.adapter.task import InkshieldTask
from inkshield.core import task
from inkshield.core.bundled import lm_eval_folder
from inkshield.reports.files import write_reports


def run_lm_eval(arguments: Sequence[str]) -> list[Path]:
    """Run it, and return the reports that were written beside its output."""
    setup_logging()
    parser, evaluation = command_line(), _Evaluation()
    with patch.object(sys, "argv", ["lm-eval", *arguments]):
        parsed = parser.parse_args()
    # Its command line has no other way to be given tasks, or to hand over its results.
    with (
        patch("lm_eval.tasks.TaskManager", partial(_task_manager, whole=parsed.command != "run")),
        patch.object(lm_eval, "simple_evaluate", evaluation, create=True),
    ):
        parser.execute(parsed)
    if not (evaluation.runs and evaluation.output):
        return []
    output = Path(evaluation.output)
    return write_reports(report_of(evaluation.runs), output.parent if output.suffix == ".json" else output)


def _task_manager(
    whole: bool, include_path: str | None = None, metadata: Mapping[str, Any] | None = None
) -> LazyTasks:
    """It also knows the tasks that plugins and the config add, which have no YAML file."""
    check_no_secrets(metadata or {})
    config, _ = read_setup(metadata or {})
    folders = dict.fromkeys(Path(folder).resolve() for folder in (lm_eval_folder(), include_path) if folder)
    tasks = LazyTasks(list(folders), metadata)
    names = [*task.all(), *config.tasks]
    tasks.add(
        Entry(name, Kind.PY_TASK, None, {"task": name, "class": InkshieldTask})
        for name in names
        if name != "lm_eval" and config.tasks.get(name, {}).get("lm_eval") != name
    )
    if whole:
        tasks.add_defaults()
    return tasks


class _Evaluation:
    """`simple_evaluate`, which here always keeps the samples, since intervals come from them."""

    def __init__(self) -> None:
        self._evaluate = lm_eval.simple_evaluate
        self.runs: list[tuple[Results, Samples]] = []
        self.output: str | None = None

    def __call__(self, **options: Any) -> Any:
        metadata, defense = options["metadata"], options["model_args"].get("defense")
        if options["model"] != MODEL or metadata.get("defense") != defense:
            names = [each if isinstance(each, str) else str(each["task"]) for each in options["tasks"]]
            check_undefended(metadata, ",".join(names))
        results = self._evaluate(**options | {"log_samples": True})
        if results is not None:  # only the first of several processes has any
            samples = results["samples"] if options["log_samples"] else results.pop("samples")
            self.runs.append((results, samples))
            self.output = options["evaluation_tracker"].output_path
        return results
