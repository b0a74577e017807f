"""A set of long documents, read one at a time."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from inkshield.core.data.files import (
    TEXT_SUFFIXES,
    check_exists,
    format_of,
    read_text,
    text_files,
    unzipped_name,
)
from inkshield.core.errors import DataError, unknown
from inkshield.core.fingerprints import digest

_OF_THE_SYSTEM = ("thumbs.db", "desktop.ini")
_PUBLISHER = r"OF (?:THE |THIS )?(?:COPYRIGHTED )?PROJECT GUTENBERG"
# A long title wraps the start marker. The oldest files have none, and begin with "small print" instead.
_START = re.compile(
    rf"^[ \t]*(?:\*\*\* ?START {_PUBLISHER}(?:[^*]{{0,300}}\*\*\*|.*)|\*END\W*THE SMALL PRINT.*)", re.I | re.M
)
_END = re.compile(rf"^[ \t]*(?:\*\*\* ?)?END {_PUBLISHER}", re.I | re.M)
# A credit is one short paragraph. The bound keeps a text with no blank line after it from being eaten.
_CREDITS = re.compile(
    r"\A(?:\s*(?:(?:this )?e-?(?:text|book) (?:was )?)?(?:produced by|prepared by|transcribed (?:by|from))"
    r".*\n(?:[ \t]*\S.*\n){0,7}[ \t]*\n)+",
    re.I,
)


class Corpus:
    """Documents by name. `skipped` lists the files in its folders that are hidden or not text."""

    def __init__(self, files: Mapping[str, Path], skipped: Sequence[Path] = ()) -> None:
        self._files = dict(sorted(files.items()))
        self.names = tuple(self._files)
        self.skipped = tuple(skipped)

    @classmethod
    def open(cls, paths: Sequence[Path]) -> Self:
        """List the documents in these folders and files, without reading them."""
        found: dict[Path, tuple[Path, Path]] = {}  # by real path, so that a file given twice counts once
        skipped: list[Path] = []
        for path in paths:
            texts, others = _documents(path)
            skipped += others
            for file in texts:
                found.setdefault(
                    file.resolve(), (file, file.relative_to(path if path.is_dir() else path.parent))
                )
        if not found:
            raise DataError("The corpus is empty. Name at least one folder or file.")
        files: dict[str, Path] = {}
        for file, relative in found.values():
            name = unzipped_name(relative).with_suffix("").as_posix()
            if files.setdefault(name, file) != file:
                raise DataError(
                    f"{files[name]} and {file} would both be the document {name!r}. "
                    "Rename one, or name a folder that holds both."
                )
        return cls(files, skipped)

    @property
    def unread(self) -> list[Path]:
        """Those of `skipped` that may be documents: not hidden, no system's, and with no text version."""
        read = {unzipped_name(file).with_suffix("") for file in self._files.values()}
        return [
            file
            for file in self.skipped
            if not file.name.startswith(".")
            and file.name.lower() not in _OF_THE_SYSTEM
            and unzipped_name(file).with_suffix("") not in read
        ]

    def read(self, name: str) -> str:
        """A document's text, without Project Gutenberg's header, credits and licence."""
        if name not in self._files:
            raise DataError(unknown("document", name, self.names))
        text = _clean(read_text(self._files[name]))
        if not text:
            raise DataError(f"{self._files[name]} has no text. Remove it from the corpus.")
        if text.startswith("version https://git-lfs."):
            raise DataError(f"{self._files[name]} is only a pointer to its text. Run `git lfs pull`.")
        return text

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return ((name, self.read(name)) for name in self.names)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the names and cleaned texts, which moving or gzipping the files does not change."""
        return digest([digest(name, text) for name, text in self])


def _documents(path: Path) -> tuple[list[Path], list[Path]]:
    check_exists(path)
    if not path.is_dir():
        if format_of(path) not in TEXT_SUFFIXES:
            raise DataError(
                f"{path} is not a .txt or .md file. Save each document of a corpus as plain text."
            )
        return [path], []
    texts, others = text_files(path)
    if not texts:
        instead = f", only others such as {others[0].name}" if others else ""
        raise DataError(f"{path} holds no .txt or .md file{instead}. Add the documents as plain text.")
    return texts, others


def _clean(text: str) -> str:
    before, *books = _START.split(text)  # one file may hold several
    books = [_CREDITS.sub("", book) for book in books]
    bodies = [_END.split(body, maxsplit=1)[0] for body in books or [before]]
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join(bodies)).strip()
