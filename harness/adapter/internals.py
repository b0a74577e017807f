"""All that inkshield takes from lm-eval's private parts. Each fails with a message if it has moved."""

import difflib
import inspect
import re
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import lm_eval.tasks
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.tasks import TaskManager

from inkshield.core import Cache, ConfigError
from inkshield.core.fingerprints import digest
from inkshield.core.private import moved, private

_PACKAGE = "lm-eval"

Entry, Kind, TaskIndex = (
    private(f"lm_eval.tasks._index:{n}", _PACKAGE) for n in ("Entry", "Kind", "TaskIndex")
)
load_yaml = private("lm_eval.tasks._yaml_loader:load_yaml", _PACKAGE)


def command_line() -> Any:
    return private("lm_eval._cli:HarnessCLI", _PACKAGE)()


def filter_names(task: Any) -> list[str]:
    _expect(task, "_filters")
    return [each.name for each in task._filters]


def concurrency(lm: Any) -> int:
    """Only the models behind an API have any."""
    if "TemplateAPI" not in {kind.__name__ for kind in type(lm).__mro__}:
        return 1
    _expect(lm, "_concurrent")
    return max(1, int(lm._concurrent))


def assign(task: Any, name: Literal["config", "instances"], value: object) -> None:
    """Set a read-only property of a task."""
    setattr(task, f"_{name}", value)
    if getattr(task, name) is not value:
        raise moved(f"Task._{name}", _PACKAGE)


def _expect(owner: object, *names: str) -> None:
    for name in names:
        if not hasattr(owner, name):
            raise moved(f"{type(owner).__name__}.{name}", _PACKAGE)


def arguments_of(function: str, *names: str) -> list[Any] | None:
    """Those of the call of `lm_eval.evaluator.FUNCTION` that led here, or None if none did.

    A task is never given the model, nor a model `--seed`. Ours need both, so they read their callers.
    """
    code = inspect.unwrap(private(f"lm_eval.evaluator:{function}", _PACKAGE)).__code__
    if not {*names} <= {*code.co_varnames}:
        raise moved(f"{function}({', '.join(names)})", _PACKAGE)
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if frame.f_code is code)
    return next(([frame.f_locals[name] for name in names] for frame in frames), None)


def given_seed() -> int | None:
    """The first number of `--seed`, unless the seeds are lm-eval's defaults."""
    seeds = arguments_of("simple_evaluate", "random_seed", "numpy_random_seed")
    if (
        seeds is None
        and any(word.partition("=")[0] == "--seed" for word in sys.argv)
        and _under_command_line()
    ):
        raise moved("the call that holds --seed", _PACKAGE)
    return seeds[0] if seeds and seeds != [DEFAULT_RANDOM_SEED, DEFAULT_OTHER_SEED] else None


def _under_command_line() -> bool:
    """A user's own script may have a --seed of its own, and call `evaluate` directly."""
    return bool(re.search(r"(lm[_-]eval|inkshield)(\.exe|.__main__\.py)?$", sys.argv[0]))


class LazyTasks(TaskManager):  # type: ignore[misc]
    """Reading all of lm-eval's own tasks takes seconds, so they come from the cache, and only if needed."""

    def __init__(self, include_path: Sequence[str | Path], metadata: Mapping[str, Any] | None = None) -> None:
        super().__init__(include_path=list(include_path), include_defaults=False, metadata=metadata)
        _expect(self, "_index", "_all_tasks", "_all_subtasks", "_all_groups", "_all_tags")
        self._has_defaults = False

    def add(self, entries: Iterable[Any]) -> None:
        """Add those whose names are free."""
        for entry in entries:
            self._index.setdefault(entry.name, entry)
        self._all_tasks = sorted(self._index)
        self._all_subtasks = self._named(Kind.TASK, Kind.PY_TASK)
        self._all_groups, self._all_tags = self._named(Kind.GROUP), self._named(Kind.TAG)

    def _named(self, *kinds: object) -> list[str]:
        return [name for name in self._all_tasks if self._index[name].kind in kinds]

    def add_defaults(self) -> None:
        if not self._has_defaults:
            self._has_defaults = True
            self.add(_default_entries())

    def _covers(self, spec: object) -> bool:
        if isinstance(spec, dict):
            return "group" not in spec
        entry = self._index.get(spec)
        if entry and entry.kind is Kind.GROUP:
            return all(isinstance(member, str) and self._covers(member) for member in entry.cfg["task"])
        return entry is not None

    def match_tasks(self, task_list: list[str]) -> list[str]:
        if not self._has_defaults and not all(map(self._covers, task_list)):
            self.add_defaults()
        found: list[str] = super().match_tasks(task_list)
        if not found and not Path(task_list[0]).is_dir():
            nearest = difflib.get_close_matches(task_list[0], self.all_tasks, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise ConfigError(
                f"lm-eval has no task {task_list[0]!r}.{hint} `inkshield lm-eval ls tasks` lists them."
            )
        return found

    def load(self, task_list: list[Any]) -> Any:
        if not self._has_defaults and not all(map(self._covers, task_list)):
            self.add_defaults()
        return super().load(task_list)


def _default_entries() -> list[Any]:
    folder = Path(lm_eval.tasks.__file__).parent

    def read() -> list[tuple[str, str, str | None, list[str]]]:
        return [
            (entry.name, entry.kind.name, entry.yaml_path and str(entry.yaml_path), sorted(entry.tags))
            for entry in TaskIndex.build([folder]).values()
        ]

    files = digest(sorted((str(file), file.stat().st_mtime_ns) for file in folder.rglob("*yaml")))
    saved = Cache().value(("lm-eval's tasks", lm_eval.__version__, files), read)
    return [
        Entry(name, Kind[kind], Path(path) if path else None, None, set(tags))
        for name, kind, path, tags in saved
    ]
