"""Turns files, gzipped or not, into text, and finds the text files in a folder."""

import gzip
import re
import zlib
from pathlib import Path

from inkshield.core.data import limits
from inkshield.core.errors import DataError

TEXT_SUFFIXES = (".txt", ".md")
FENCED = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)
_SAVE_AS_UTF8 = 'Save it again as UTF-8 (in Excel, "CSV UTF-8" or .xlsx).'


def unzipped_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def format_of(path: Path) -> str:
    """The lower-case suffix, looking through a final `.gz`."""
    return unzipped_name(path).suffix.lower()


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") if unzipped_name(path) == path else gzip.open(path) as file:
            content = file.read(limits.MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    limits.check_size(len(content), path)
    return content


def read_text(path: Path) -> str:
    """The file's text, with every line ending in a line feed alone."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}: this is not UTF-8 text. {_SAVE_AS_UTF8}") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"{path}, line {line}: a null byte has no place in UTF-8 text. {_SAVE_AS_UTF8}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_unfenced(path: Path) -> str:
    """CSV or JSON, less the code fence that pasting from a chat leaves. Neither format starts with one."""
    text = read_text(path)
    limits.check_rows(text.count("\n"), path)
    return fenced[1] if (fenced := FENCED.fullmatch(text)) else text


def check_exists(path: Path) -> None:
    if not path.exists():
        raise DataError(f"There is no file or folder {path.absolute()}. Check the path.")


def text_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's text files at any depth, and the rest. Hidden ones, such as `.git`, count as the rest."""
    texts: list[Path] = []
    others: list[Path] = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            others.append(path)
        elif path.is_dir() and not path.is_symlink():
            inner_texts, inner_others = text_files(path)
            texts += inner_texts
            others += inner_others
        else:
            (texts if path.is_file() and format_of(path) in TEXT_SUFFIXES else others).append(path)
    return texts, others
