"""lm-eval's index of tasks, without the seconds that it takes to read all of its own each time."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import lm_eval.tasks
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import Entry, Kind, TaskIndex

from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import digest


class LazyTasks(TaskManager):  # type: ignore[misc]
    """Adds lm-eval's own tasks, from the cache, only when a name is not among the included ones."""

    def __init__(self, include_path: Sequence[str | Path], metadata: Mapping[str, Any] | None = None) -> None:
        super().__init__(include_path=list(include_path), include_defaults=False, metadata=metadata)
        self._has_defaults = False

    def add(self, entries: Iterable[Entry]) -> None:
        """Add those whose names are free."""
        for entry in entries:
            self._index.setdefault(entry.name, entry)
        self._all_tasks = sorted(self._index)
        self._all_subtasks = self._named(Kind.TASK, Kind.PY_TASK)
        self._all_groups, self._all_tags = self._named(Kind.GROUP), self._named(Kind.TAG)

    def _named(self, *kinds: Kind) -> list[str]:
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


def _default_entries() -> list[Entry]:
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
