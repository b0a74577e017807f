"""Errors that a user can act on. The front ends print them as one message, with no traceback."""

import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

DETAILS_VARIABLE = "INKSHIELD_DETAILS"


def withheld(said: str) -> str:
    """What may be printed of another program's words: they themselves only if the user has asked."""
    if os.environ.get(DETAILS_VARIABLE) == "1":
        return said
    return f"Its own words are left out, as they may quote a prompt. {DETAILS_VARIABLE}=1 shows them."


class InkshieldError(Exception):
    """A fault in the input or the set-up. The message names the cause and the remedy.

    It reaches terminals and CI logs, so it quotes no prompt, no output, and no program that may have.
    """

    def __init__(self, message: str = "", *, detail: str = "", resumable: bool = False) -> None:
        super().__init__(message)
        self.detail = detail
        """What a server, a judge or a template said. It is as private as the prompts and outputs."""
        self.resumable = resumable
        """The fault may pass by itself, as a time-out does, so that a rerun could finish the work."""
        if detail:  # for tracebacks and the command line, which have no report to point to
            self.add_note(withheld(detail))


class ConfigError(InkshieldError, ValueError):
    """A setting is unknown, of the wrong type or out of range."""


class DataError(InkshieldError, ValueError):
    """A data file cannot be read, or lacks what a task needs."""


class ModelError(InkshieldError):
    """A model cannot be loaded, or cannot take a prompt."""


class ServerError(ModelError):
    """A model that runs elsewhere gave no reply."""


class JudgeError(InkshieldError):
    """A judge cannot be used at all. One failed verdict is `None` instead."""


class CacheError(InkshieldError):
    """The cache is damaged, or its disk is full."""


class NotApplicableError(InkshieldError, ValueError):
    """A measurement would mean nothing, such as a Gumbel mark under greedy decoding."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Say where the settings stand that a `ConfigError` inside the block is about."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, and suggest the nearest that is."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f"Choose from: {', '.join(choices)}." if choices else "None is available here."
    return f"Unknown {kind} {name!r}.{hint} {listing}"


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
