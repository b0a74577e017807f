"""The cache of everything that a model made: outputs, scores and trained artefacts."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import filelock
import platformdirs

from inkshield.core.entries import FILE_NAME, Entries, explained
from inkshield.core.fingerprints import digest, file_digest

T = TypeVar("T")
V = TypeVar("V")

ARTEFACTS = "artefacts"
_SEAL = "checksum"


def default_folder() -> Path:
    return Path(os.environ.get("INKSHIELD_CACHE") or platformdirs.user_cache_dir("inkshield")).expanduser()


class Cache:
    """JSON values and folders of artefacts. Several processes may share one cache.

    What is damaged is made again, and so is a value that went unused for `KEPT_DAYS`. Artefacts stay.
    A read-only cache is read, and new work lasts as long as the object.
    """

    before_building: Callable[[str], None] | None = None
    """Called with the kind of an artefact that has to be made. It may raise, to save the work."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or default_folder()).absolute()
        file = self.folder / FILE_NAME
        nearest = next(path for path in (file, *file.parents) if os.access(path, os.F_OK))
        self._overlay = None if os.access(nearest, os.W_OK) else Cache.temporary()
        self._entries = (
            Entries(self.folder, bool(self._overlay)) if nearest == file or not self._overlay else None
        )
        if self._overlay:
            warnings.warn(f"The cache in {self.folder} is read-only, so new work is not kept.", stacklevel=2)

    @classmethod
    def temporary(cls) -> Self:
        """An empty cache that is deleted with the object, so that one run still does no work twice."""
        cache = cls(Path(tempfile.mkdtemp(prefix="inkshield-")))
        weakref.finalize(cache, shutil.rmtree, cache.folder, ignore_errors=True)
        return cache

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        """The stored values of those keys that have one."""
        keys = list(keys)
        return {
            key: value
            for store in (self._entries, self._overlay)
            if store
            for key, value in store.get(keys).items()
        }

    def put(self, values: Mapping[str, Any]) -> None:
        """Store JSON values, all or none of them."""
        if store := self._overlay or self._entries:
            store.put(values)

    def drop(self, prefix: str) -> None:
        """Delete the values whose keys start with `prefix`."""
        if store := self._overlay or self._entries:
            store.drop(prefix)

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

    def file_digest(self, file: Path) -> str:
        """The hash of a file's content, which is read again only when the file has been touched."""
        stat = file.stat()
        scope = ("file digest", file.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        return self.value(scope, lambda: file_digest(file))

    def artefact(self, kind: str, recipe: object, build: Callable[[Path], None]) -> Path:
        """The folder that `build` fills, made once per `recipe` however many processes ask for it.

        `build` works in a draft folder that is renamed when it returns, so a half-built artefact is never
        read. A draft outlives an interruption: `build` may keep checkpoints there and resume from them.
        """
        folder = self.folder / ARTEFACTS / f"{quote(kind, safe='')}-{digest(recipe)}"
        if self._is_whole(folder):
            return folder
        if self.before_building:
            self.before_building(kind)
        if self._overlay:
            return self._overlay.artefact(kind, recipe, build)
        # Not `with_suffix`, which would take a dot in `kind` for the start of a suffix.
        lock, draft = (folder.with_name(f"{folder.name}.{suffix}") for suffix in ("lock", "draft"))
        with explained(self.folder), filelock.FileLock(lock):
            if not self._is_whole(folder):
                shutil.rmtree(folder, ignore_errors=True)
                draft.mkdir(exist_ok=True)
                build(draft)
                (draft / _SEAL).write_bytes(self._checksum(draft))
                draft.rename(folder)
        return folder

    def _is_whole(self, folder: Path) -> bool:
        self.get([])  # makes the cache's folder, with its permissions
        return (folder / _SEAL).exists() and (folder / _SEAL).read_bytes() == self._checksum(folder)

    def _checksum(self, folder: Path) -> bytes:
        files = sorted(file for file in folder.rglob("*") if file.is_file() and file.name != _SEAL)
        return digest(
            [(file.relative_to(folder).as_posix(), self.file_digest(file)) for file in files]
        ).encode()
