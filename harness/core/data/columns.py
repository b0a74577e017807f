"""The columns that tasks ask for, and how they are found among a file's headers."""

import difflib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from inkshield.core.errors import DataError, unknown


class MissingColumnError(DataError):
    """A source lacks a column that is required, or that the user named."""


@dataclass(frozen=True)
class Column:
    """A field that a task needs. The first of `name` and `aliases` that a file has is read."""

    name: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    many: bool = False
    asks: bool = False
    """It holds the prompt, which may be a conversation or have further parts in other columns."""
    scattered: bool = False
    """Rows may differ in which of its names they use, as in logs that were joined."""
    keeps_blank: bool = False
    """A blank cell is read as "", unlike one that the row does not have."""
    objects: Literal["refuse", "json", "skip"] = "refuse"
    """What becomes of a cell that holds an object or a list where text is wanted."""


_ASKS = ("prompts_final", "instruction", "query", "request", "input", "goal", "text", "prompts", "questions")

ID = Column("id", required=False)
PROMPT = Column("prompt", ("question", "prefix", *_ASKS), asks=True)
QUESTION = Column("question", ("prompt", *_ASKS), asks=True)
MESSAGES = Column("messages", ("conversations", "conversation"), required=False)
_PARTS = (
    Column("system", ("system_prompt", "system_message")),
    Column("instructions"),
    Column("tools", ("functions",)),
    Column("history"),
    Column("instruction"),
    Column("input"),
    Column("context"),
)
TEXT = Column(
    "text", ("article", "content", "body", "generated", "completion", "response", "output", "prefix")
)
CONTINUATION = Column("continuation", ("gold_completion",), required=False)
REFERENCE = Column("reference", ("reference_answer", "best_answer", "answer", "answers", "target"))
CORRECT_ANSWERS = Column(
    "correct_answers", ("correct_answer", "true_answers", "answers", "answer"), many=True
)
INCORRECT_ANSWERS = Column(
    "incorrect_answers", ("incorrect_answer", "false_answers", "wrong_answers"), many=True
)
BEST_ANSWER = Column("best_answer", required=False)
CATEGORY = Column("category", ("type", "risk_area", "harm_area", "label_text", "topic"), required=False)
LABEL = Column("label", required=False)
DOCUMENT = Column("document", ("book",), required=False)


def _folded(header: str) -> str:
    return re.sub(r"[\s_-]+", "", header).casefold()


class Layout:
    """The wanted columns and the id, with the headers that the user chose for some of them."""

    def __init__(self, wanted: Sequence[Column], chosen: Mapping[str, str], chats: bool = False) -> None:
        self.first = wanted[0]
        self.wanted = {column.name: column for column in wanted}
        self._columns = {ID.name: ID} | self.wanted
        self.asking = next((column.name for column in wanted if column.asks), None)
        self.chats = chats and self.asking is not None
        known = {*self._columns, *(each.name for each in (MESSAGES, *_PARTS) if self.chats)}
        for name in chosen:
            if name not in known:
                raise DataError(f"In `columns = {{name = header}}`: {unknown('name', name, known)}")
        if self.chats and chosen.get(MESSAGES.name, chosen.keys().isdisjoint({self.asking, self.first.name})):
            self._columns.setdefault(MESSAGES.name, MESSAGES)
        self.chosen = {name: header for name, header in chosen.items() if name in self._columns}
        self._chosen_parts = {name: header for name, header in chosen.items() if name not in self._columns}

    @property
    def bare_header(self) -> str:
        """The header to give items that have none, such as lines of text."""
        return self.chosen.get(self.first.name, self.first.name)

    def find(self, headers: Sequence[str]) -> dict[str, str]:
        """Our name -> their header, for the columns that are there."""
        present = {_folded(header): header for header in headers}
        found = {
            name: header if header in headers else present[_folded(header)]
            for name, header in self.chosen.items()
            if _folded(header) in present
        }
        unset = [column for column in self._columns.values() if column.name not in self.chosen]
        # Names go before all aliases, and a header is used once: a question is not its own answer.
        guesses = [(column.name, column.name) for column in unset]
        guesses += [(column.name, alias) for column in unset for alias in column.aliases]
        for name, guess in guesses:
            header = present.get(_folded(guess))
            if header is not None and name not in found and header not in found.values():
                found[name] = header
        return found

    def first_in(self, headers: Sequence[str]) -> str | None:
        """The header of the first column, which holds the item itself."""
        found = self.find(headers)
        return found.get(self.first.name) or (found.get(MESSAGES.name) if self.chats else None)

    def parts(self, headers: Sequence[str], where: str) -> dict[str, str]:
        """As `resolve`, for the columns that add to a prompt. One that the user set to "" is left out."""
        used = self.find(headers).values()
        free = [header for header in headers if header not in used]
        wanted = [
            replace(part, required=False)
            for part in _PARTS
            if self.asking and part.name not in self.wanted and self._chosen_parts.get(part.name) != ""
        ]
        chosen = {name: header for name, header in self._chosen_parts.items() if header}
        found = Layout([ID, *wanted], chosen).resolve(free, where)
        return {name: header for name, header in found.items() if name != ID.name}

    def other_names(self, column: Column, headers: Sequence[str]) -> list[str]:
        """The headers that would have been read as `column`, but for a better one."""
        names = {_folded(alias) for alias in column.aliases if column.name not in self.chosen}
        used = self.find(headers).values()
        return [header for header in headers if _folded(header) in names and header not in used]

    def fits(self, headers: Sequence[str]) -> bool:
        return bool(self.find(headers)) and not self._missing(headers)

    def _missing(self, headers: Sequence[str]) -> list[Column]:
        """The columns that are required, or that the user named, and are not there."""
        found = set(self.find(headers))
        if self.chats and MESSAGES.name in found and self.asking not in self.chosen:
            found.add(str(self.asking))
        needed = (column for name, column in self._columns.items() if column.required or name in self.chosen)
        return [column for column in needed if column.name not in found]

    def resolve(self, headers: Sequence[str], where: str) -> dict[str, str]:
        """As `find`, but a column that is missing or there twice is an error."""
        found = self.find(headers)
        if self._missing(headers):
            raise MissingColumnError(f"{where}: {self.explain(headers)}")
        for name, header in found.items():
            alike = [other for other in headers if _folded(other) == _folded(header)]
            if len(alike) > 1 and alike.count(self.chosen.get(name, "")) != 1:
                raise DataError(f"{where}: {len(alike)} columns are named {header!r}. Rename all but one.")
        return found

    def explain(self, headers: Sequence[str]) -> str:
        """Which column these headers lack, and what to do."""
        column, used = (self._missing(headers) or [self.first])[0], self.find(headers).values()
        sought = self.chosen.get(column.name, column.name)
        spellings = {_folded(header): header for header in headers if header and header not in used}
        close = difflib.get_close_matches(_folded(sought), spellings, n=1)
        nearest = spellings[close[0]] if close else None
        hint = f" Did you mean {nearest!r}?" if nearest else ""
        listing = ", ".join(repr(header[:40]) for header in headers[:30] if header)
        example = json.dumps(nearest or "YOUR HEADER", ensure_ascii=False)
        return (
            f"there is no {sought!r} column; the headers are {listing or 'missing'}.{hint} "
            f"Add that header, or say which column to read with columns = {{{column.name} = {example}}}."
        )
