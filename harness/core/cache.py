"""The cache of everything that a model made: outputs, scores and trained artefacts."""

import json
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import filelock
import platformdirs

from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import digest

T = TypeVar("T")
V = TypeVar("V")

_WAIT_FOR_OTHER_WRITERS_SECONDS = 120


class Cache:
    """JSON values in SQLite and artefacts in folders. Several processes may share one cache."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (
            folder
            or Path(os.environ.get("INKSHIELD_CACHE") or platformdirs.user_cache_dir("inkshield"))
            .expanduser()
            .absolute()
        )

    @classmethod
    def temporary(cls) -> Self:
        """An empty cache that is deleted with the object, so that one run still does no work twice."""
        cache = cls(Path(tempfile.mkdtemp(prefix="inkshield-")))
        weakref.finalize(cache, shutil.rmtree, cache.folder, ignore_errors=True)
        return cache

    @cached_property
    def _database(self) -> sqlite3.Connection:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite does not wait for other processes when it switches the journal mode.
            with filelock.FileLock(self.folder / "cache.lock"):
                database = sqlite3.connect(
                    self.folder / "cache.sqlite",
                    timeout=_WAIT_FOR_OTHER_WRITERS_SECONDS,
                    check_same_thread=False,
                )
                database.executescript(
                    "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                    "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT NOT NULL);"
                )
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(
                f"Cannot open the cache in {self.folder}: {error}. "
                "Delete the folder if it is damaged, or set INKSHIELD_CACHE to another one."
            ) from error
        weakref.finalize(self, database.close)
        return database

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        """The stored values of those keys that have one."""
        rows = self._database.execute(
            "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))",
            [json.dumps(list(keys))],
        )
        return {key: json.loads(value) for key, value in rows}

    def put(self, values: Mapping[str, Any]) -> None:
        """Store JSON values, all or none of them."""
        with self._database as database:
            database.executemany(
                "INSERT OR REPLACE INTO entries VALUES (?, ?)",
                [(key, json.dumps(value)) for key, value in values.items()],
            )

    def map(
        self, scope: object, inputs: Sequence[T], compute: Callable[[list[T]], Sequence[V]], chunk: int = 256
    ) -> list[V]:
        """`compute(inputs)`, called only for distinct inputs not seen before under `scope`.

        `scope` holds everything else that shapes a result. Results must be JSON values. They are saved
        every `chunk` inputs, except `None`, which means "failed" and is tried again next time.
        """
        prefix = digest(scope)
        keys = [digest(prefix, value) for value in inputs]
        known = self.get(keys)
        missing = list(
            {key: value for key, value in zip(keys, inputs, strict=True) if key not in known}.items()
        )
        for start in range(0, len(missing), chunk):
            batch = dict(missing[start : start + chunk])
            results = dict(zip(batch, compute(list(batch.values())), strict=True))
            self.put({key: result for key, result in results.items() if result is not None})
            known.update(results)
        return [known[key] for key in keys]

    def value(self, scope: object, compute: Callable[[], V]) -> V:
        """One JSON value, computed once per `scope`."""
        return self.map(scope, [None], lambda _: [compute()])[0]

    def artefact(self, kind: str, recipe: object, build: Callable[[Path], None]) -> Path:
        """The folder that `build` fills, made once per `recipe` however many processes ask for it.

        `build` works in a draft folder that is renamed when it returns, so a half-built artefact is never
        read. A draft outlives an interruption: `build` may keep checkpoints there and resume from them.
        """
        folder = self.folder / "artefacts" / f"{kind}-{digest(recipe)}"
        if folder.exists():
            return folder
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                draft = folder.with_suffix(".draft")
                draft.mkdir(exist_ok=True)
                build(draft)
                draft.rename(folder)
        return folder
