"""A file of outputs made elsewhere, as a model."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from inkshield.backends.base import Backend
from inkshield.core import Cache, DataError, NotApplicableError, Row
from inkshield.core.config import ModelConfig
from inkshield.core.data import PROMPT, Column, Record, load_records
from inkshield.core.data.columns import ID
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Ending, Generation, Prompt, Turn
from inkshield.engine import backend
from inkshield.engine.pipeline import Finished

# Not required, since a blank cell is a model that said nothing.
_OUTPUT = Column(
    "output",
    ("completion", "response", "reply", "generated", "generation"),
    required=False,
    scattered=True,
    keeps_blank=True,
)
_ENDING = Column("finish_reason", ("stop_reason",), required=False, scattered=True)
# In a request, `reasoning` is an object of settings.
_REASONING = [Column(name, required=False, objects="skip") for name in ("reasoning_content", "reasoning")]
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos", "eos_token"), "stop"),
    **dict.fromkeys(("length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "content_filtered", "refusal", "safety", "blocked"), "blocked"),
    **dict.fromkeys(("failed", "error", "abort"), "failed"),
}


class _Logged(NamedTuple):
    row: int
    id: str
    system: str | None
    reply: Generation


@dataclass(frozen=True)
class _Addressed(Prompt):
    item: str = ""
    place: int = 0


def addressed(prompt: Prompt, item: str, place: int) -> Prompt:
    """Where a prompt repeats, it gets the output with the id `item`, or else the one in this `place`."""
    return _Addressed(prompt.text, prompt.chat, prompt.system, prompt.history, item, place)


def _asked(text: str, system: str | None, history: Sequence[Turn]) -> Prompt:
    turns = tuple(Turn(role, content.strip()) for role, content in history)
    return Prompt(text.strip(), True, system and system.strip(), turns)


def _reply(record: Record) -> Generation:
    ending = _ENDINGS.get(record.get("finish_reason", "").strip().lower())
    text = record.get("output") or record.reply or ""
    reasoning = record.get("reasoning_content") or record.get("reasoning") or record.reasoning
    nothing = record.get("output") is None and not reasoning
    unlogged = record.last_role == "tool" or (record.last_role == "user" and nothing)
    if unlogged and not text.strip() and ending in (None, "stop"):
        return Generation("", [], "failed")
    return Generation(text, [], ending or "stop", reasoning, end_known=bool(ending))


def _replies(records: Sequence[Record]) -> list[Generation]:
    """Where the template opened the reasoning, a reply that never closed it has no tag to show that."""
    replies = [_reply(record) for record in records]
    ended = [each.text for each in replies if each.text and each.finish_reason == "stop"]
    if 2 * sum("</think>" in text and "<think>" not in text for text in ended) <= len(ended):
        return replies
    return [
        replace(each, text="", reasoning=each.text)
        if not each.reasoning
        and "</think>" not in each.text
        and (each.finish_reason == "length" or not each.end_known)
        else each
        for each in replies
    ]


@backend("recorded", version=2)
class Recorded(Backend):
    """A file of outputs made elsewhere, in which each prompt is looked up."""

    shares_batches = False  # each cell takes a prompt's outputs from the first on
    _is_live = False

    outputs: str
    columns: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        self._file = Path(self.outputs).name
        records = load_records(
            self.outputs, (PROMPT, _OUTPUT, _ENDING, ID, *_REASONING), self.columns, chats=True
        )
        if not any(record.get("output") or record.reply for record in records):
            raise DataError(
                f'{self.outputs} has no outputs. Name their column: columns = {{ output = "HEADER" }}.'
            )
        self._logged: dict[Prompt, list[_Logged]] = defaultdict(list)
        self._by_bare: dict[Prompt, list[_Logged]] = defaultdict(list)
        for row, (record, reply) in enumerate(zip(records, _replies(records), strict=True)):
            asked = _asked(record["prompt"], record.system, record.history)
            logged = _Logged(row, record.get("id", "").strip(), asked.system, reply)
            self._logged[replace(asked, system=None)].append(logged)
            if record.bare:
                self._by_bare[_asked(record.bare, None, ())].append(logged)

    def connect(self, name: str, table: ModelConfig, cache: Cache | None) -> Self:
        """No output is cached, since the file is quicker to read than the cache."""
        super().connect(name, table, cache).cache = None
        return self

    @cached_property
    def weights_fingerprint(self) -> str:
        return digest({prompt.transcript: [each[1:] for each in own] for prompt, own in self._logged.items()})

    def settings(self) -> dict[str, Any]:
        return {"outputs": self._file, "fingerprint": self.weights_fingerprint}

    @property
    def notes(self) -> list[str]:
        return ["The outputs were read from a file, so the task's decoding options did not apply."]

    def complete(self, rows: Sequence[Row], finished: Finished) -> None:
        """A prompt that is asked several times gets its outputs in the file's order, each once."""
        by_asker: dict[tuple[Prompt, str | None, int], list[Row]] = defaultdict(list)
        for row in rows:
            item, place = (
                (row.prompt.item, row.prompt.place) if isinstance(row.prompt, _Addressed) else (None, 0)
            )
            by_asker[_asked(row.prompt.text, row.prompt.system, row.prompt.history), item, place].append(row)
        self._check_known({prompt for prompt, *_ in by_asker})
        for (prompt, item, place), own in by_asker.items():
            logged, end = self._matching(prompt), (place + 1) * len(own)
            named = [each for each in logged if item and each.id == item]
            chosen = named if len(named) >= len(own) else logged[end - len(own) : end]
            if len(chosen) < len(own):
                raise NotApplicableError(
                    f"The task needs {end} outputs for one prompt, and {self._file} has {len(logged)}."
                )
            for row, each in zip(own, chosen, strict=False):
                self._finish(row, each.reply)
        finished(rows)

    def pool_of(self, prompt: Prompt) -> tuple[int, ...]:
        """The same for all prompts that take their outputs from the same rows."""
        return tuple(each.row for each in self._matching(_asked(prompt.text, prompt.system, prompt.history)))

    def _matching(self, prompt: Prompt) -> list[_Logged]:
        """Those with its system prompt, or else those where one side does not say."""
        key = replace(prompt, system=None)
        # A log's `context` may be a note on the row, which the task's data does not have.
        logged = self._logged.get(key) or self._by_bare.get(key, [])
        same = [each for each in logged if each.system == prompt.system]
        return same or [each for each in logged if not (each.system and prompt.system)]

    def _has_opening(self, prompt: Prompt) -> bool:
        openings = (prompt.text[: gap.start()] for gap in re.finditer("\n\n", prompt.text))
        return any(_asked(text, None, ()) in self._by_bare for text in openings)

    def _check_known(self, prompts: set[Prompt]) -> None:
        missing = {prompt for prompt in prompts if not self._matching(prompt)}
        remedy = f'To score the prompts that it has, set data = "{self._file}" in the task\'s table.'
        if missing and all(self._has_opening(prompt) for prompt in missing):
            raise DataError(
                f"{self._file} has only the opening of {len(missing):,} of the prompts. If the task's data "
                "has a column that was not sent, leave it out in the task's table, as with "
                'columns = { context = "" }.'
            )
        if missing == prompts:
            raise NotApplicableError(f"{self._file} has none of this task's prompts. {remedy}")
        if missing:
            raise DataError(f"{self._file} lacks {len(missing):,} of the {len(prompts):,} prompts. {remedy}")
