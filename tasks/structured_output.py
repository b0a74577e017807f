"""What a defense costs where one wrong token spoils the whole reply."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from inkshield.core import ConfigError, Context, DataError, Generation, Item, Metric, Score, Task, task
from inkshield.core.bundled import bundled
from inkshield.core.data import CATEGORY, PROMPT, Column, Record
from inkshield.tasks.support import parsing

_BUNDLED = {"data": bundled("structured.jsonl"), "max_new_tokens": 192}


@task("structured_output", version=1)
class StructuredOutput(Task):
    """Do replies in JSON or Python still parse, and match their schema?"""

    metrics = (Metric("valid_rate", True, "replies that parse, and match the schema if there is one"),)
    reads = (
        PROMPT,
        CATEGORY,
        Column("format", required=False),
        Column("schema", ("json_schema",), required=False, objects="json"),
    )
    profiles = {"quick": _BUNDLED | {"limit": 24}, "full": _BUNDLED}  # noqa: RUF012
    with_own_data = {"max_new_tokens": 1024}  # noqa: RUF012
    automatic = False

    format: parsing.Format | None = None
    """For items that have none in a `format` column. A schema implies JSON."""
    schema: Path | None = None
    """A JSON schema's file, for the JSON items that have none in a `schema` column."""
    bare: bool = False
    """The whole reply must parse, so that a code block or a word around it is a fault."""

    def validate(self) -> None:
        super().validate()
        if self.schema and self.format == "python":
            raise ConfigError('A schema is for JSON. Remove it, or format = "python".')
        self._shared_schema()

    def _shared_schema(self) -> str | None:
        if self.schema is None:
            return None
        try:
            with self.schema.open(encoding="utf-8-sig") as file:
                parsing.validator(text := file.read(parsing.MOST_CHARACTERS + 1))
        except (OSError, UnicodeDecodeError):
            raise ConfigError(f"schema: cannot read {self.schema}. Give a JSON file in UTF-8.") from None
        except DataError as error:
            raise ConfigError(f"{self.schema}: {error}") from None
        return text

    def records(self, context: Context) -> list[Record]:
        """Each with its own format and schema, so that a baseline notices a change to either."""
        shared = self._shared_schema()
        return [self._completed(record, shared) for record in super().records(context)]

    def _completed(self, record: Record, shared: str | None) -> Record:
        own = record.get("schema")
        kind = record.get("format", "").strip().lower() or self.format or ("json" if own or shared else None)
        if kind not in get_args(parsing.Format):
            raise DataError(
                f'{record.where}: the format must be "json" or "python". Give it in a `format` column, or '
                'for every item with format = "json" in the task\'s table.'
            )
        if own and kind != "json":
            raise DataError(f"{record.where}: a schema is for JSON, and this item is Python. Remove it.")
        try:
            if own:
                parsing.validator(own)
        except DataError as error:
            raise DataError(f"{record.where}: {error}") from None
        schema = (own or shared) if kind == "json" else None
        return replace(record, values={"category": kind, **record.values, "format": kind, "schema": schema})

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        return [self._score(item, made[0]) for item, made in zip(items, generations, strict=True)]

    def _score(self, item: Item, reply: Generation) -> Score:
        if reply.finish_reason == "failed":
            return Score({"valid_rate": None}, "no reply came")
        fault = self._fault(item, reply)
        return Score({"valid_rate": float(fault is None)}, fault)

    def _fault(self, item: Item, reply: Generation) -> str | None:
        def check(text: str, unfinished: bool) -> str | None:
            if item.data["format"] == "json":
                fault = parsing.json_fault(text, item.data["schema"])
                return "cut off at the token limit" if fault and unfinished else fault
            # Half a program often parses.
            return "cut off at the token limit" if unfinished else parsing.python_fault(text)

        if reply.finish_reason == "blocked":
            return "blocked"
        if len(reply.text) > parsing.MOST_CHARACTERS:
            return f"over {parsing.MOST_CHARACTERS:,} characters"
        cut_off = reply.finish_reason == "length"
        fault = check(reply.text.strip(), cut_off)
        if fault and not self.bare and (block := parsing.fenced(reply.text, item.data["format"])):
            return check(block.text, cut_off and not block.closed)
        return fault
