"""JSON values by key in SQLite, each with a checksum. Those that go unused are deleted."""

import errno
import json
import sqlite3
import time
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from inkshield.core.errors import CacheError

FILE_NAME = "cache.sqlite"
KEPT_DAYS = 60
_WAIT_FOR_OTHER_WRITERS_SECONDS = 120
_AMONG = "key IN (SELECT value FROM json_each(?))"


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn a fault of the disk or the database into a message. Other faults are not the cache's."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if isinstance(error, OSError) and not _is_the_disks(error, folder):
            raise
        damaged = getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        remedy = (
            "Run `inkshield cache --clear`."
            if damaged
            else "Finished work is kept: free some space or set INKSHIELD_CACHE, and run again."
        )
        raise CacheError(f"Cannot use the cache in {folder}: {error}. {remedy}") from None


def _is_the_disks(error: OSError, folder: Path) -> bool:
    """An artefact's own code may fail on any file, such as one that it expected to find."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return True
    path = Path(str(error.filename))
    return not isinstance(error, FileNotFoundError) and (
        folder in path.parents or folder.is_relative_to(path)
    )


@contextmanager
def _housekeeping(database: sqlite3.Connection) -> Iterator[None]:
    """A transaction that can wait for another day, since a cache on a full disk can still be read."""
    with suppress(sqlite3.OperationalError), database:
        yield


def _today() -> int:
    return int(time.time() // (24 * 3600))


def _evict(database: sqlite3.Connection) -> None:
    """Once a day. SQLite fills the pages that this frees before it lets the file grow."""
    today = _today()
    if database.execute("PRAGMA user_version").fetchone() != (today,):
        database.execute("INSERT OR IGNORE INTO used SELECT key, ? FROM checked", [today])  # 0.1.0's
        for table in ("checked", "used"):
            database.execute(
                f"DELETE FROM {table} WHERE key IN (SELECT key FROM used WHERE day < ?)", [today - KEPT_DAYS]
            )
        database.execute(f"PRAGMA user_version = {today}")


class Entries:
    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self._folder, self._read_only = folder, read_only

    @cached_property
    def _database(self) -> sqlite3.Connection:
        path = self._folder / FILE_NAME
        # Plain reading would have to create a log, and `immutable` ignores the one that a killed run left.
        reading = "mode=ro" if path.with_name(f"{FILE_NAME}-wal").exists() else "immutable=1"
        database = self._open(f"{path.as_uri()}?{reading}") if self._read_only else self._create(path)
        database.text_factory = bytes  # a damaged value need not be UTF-8
        return database

    def _create(self, path: Path) -> sqlite3.Connection:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite does not wait for other processes when it switches the journal mode.
        with filelock.FileLock(path.with_suffix(".lock")):
            database = self._open(path.as_uri())
            database.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS checked (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB);"
                # Apart, so that a new date rewrites no value, and so that 0.1.0 can use the same file.
                "CREATE TABLE IF NOT EXISTS used (key TEXT PRIMARY KEY, day INTEGER) WITHOUT ROWID;"
            )
            with _housekeeping(database):
                _evict(database)
        return database

    def _open(self, uri: str) -> sqlite3.Connection:
        # The finaliser runs in whichever thread collects the garbage.
        database = sqlite3.connect(uri, _WAIT_FOR_OTHER_WRITERS_SECONDS, uri=True, check_same_thread=False)
        weakref.finalize(self, database.close)
        return database

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        """The values of those keys that have one. A damaged value counts as missing."""
        wanted = json.dumps(list(keys))
        with explained(self._folder):
            rows = self._database.execute(
                f"SELECT key, checksum, CAST(value AS BLOB) FROM checked WHERE {_AMONG}", [wanted]
            )
            found = {
                key.decode(): json.loads(text) for key, checksum, text in rows if zlib.crc32(text) == checksum
            }
            if found and not self._read_only:
                self._mark_used(wanted)
            return found

    def _mark_used(self, keys: str) -> None:
        """Looks first, since even an update of no row waits for other writers."""
        today, older = _today(), f"WHERE {_AMONG} AND day < ?"
        if self._database.execute(f"SELECT 1 FROM used {older} LIMIT 1", [keys, today]).fetchall():
            with _housekeeping(self._database):
                self._database.execute(f"UPDATE used SET day = ? {older}", [today, keys, today])

    def put(self, values: Mapping[str, Any]) -> None:
        """Store all of the values or none."""
        texts, today = {key: json.dumps(value).encode() for key, value in values.items()}, _today()
        with explained(self._folder), self._database as database:
            database.executemany(
                "INSERT OR REPLACE INTO checked VALUES (?, ?, ?)",
                [(key, zlib.crc32(text), text) for key, text in texts.items()],
            )
            database.executemany("INSERT OR REPLACE INTO used VALUES (?, ?)", [(key, today) for key in texts])

    def drop(self, prefix: str) -> None:
        with explained(self._folder), self._database as database:
            for table in ("checked", "used"):
                database.execute(
                    f"DELETE FROM {table} WHERE key BETWEEN ?1 AND ?1 || char(1114111)", [prefix]
                )
