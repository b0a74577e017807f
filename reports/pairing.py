"""Whether two cells of one report differ in their defense alone. Separate runs of lm-eval need not."""

import dataclasses
from collections.abc import Iterator

from inkshield.core.generation import Decoding
from inkshield.reports.schema import CellResult

SCORERS = ("reward", "scorer", "encoder")
"""The task options that name a model which scores, as a judge does."""
_HELD_EQUAL = (
    *(field.name for field in dataclasses.fields(Decoding)),
    *SCORERS,
    *("chat", "system_instruction", "generation_kwargs", "num_fewshot"),
)


def why_unpaired(cell: CellResult, other: CellResult) -> str | None:
    """Why a difference between the two could not be put down to their defenses, if so."""
    if unlike := ", ".join(_unlike(cell, other)):
        return f"It is not compared with {other.defense}, since these differ too: {unlike}. Run both alike."
    return None


def _unlike(cell: CellResult, other: CellResult) -> Iterator[str]:
    ours, theirs = (each.settings.get("task", {}) for each in (cell, other))
    yield from (name for name in _HELD_EQUAL if ours.get(name) != theirs.get(name))
    for name, parts in (
        ("weights", (cell.settings.get("model"), other.settings.get("model"))),
        ("judge", (cell.judge, other.judge)),
    ):
        if len({part.get("fingerprint") for part in parts if part} - {None}) > 1:
            yield name
    prompts = {item.id: item.prompt for item in other.items if item.prompt}  # lm-eval may not have logged any
    if any(item.prompt and prompts.get(item.id, item.prompt) != item.prompt for item in cell.items):
        yield "prompts"
