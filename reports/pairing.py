"""Whether two cells of one report differ in their defense alone. Separate runs of lm-eval need not."""

from collections.abc import Iterator

from inkshield.reports.migration import former_fingerprint
from inkshield.reports.schema import CellResult

_OF_THE_ITEMS = {"data", "columns", "limit"}
"""These may differ, since items are paired by id and their prompts are compared."""
_DEPLOYED = ("system", "thinking", "template_args")


def why_unpaired(cell: CellResult, other: CellResult) -> str | None:
    """Why a difference between the two could not be put down to their defenses, if so."""
    if unlike := ", ".join(_unlike(cell, other)):
        return f"It is not compared with {other.defense}, since these differ too: {unlike}. Run both alike."
    return None


def differ(ours: object, theirs: object) -> bool:
    """What one side does not know is no difference."""
    return ours is not None and theirs is not None and ours != theirs


def same_judge(cell: CellResult, other: CellResult) -> bool:
    if not (cell.judge and other.judge):
        return True
    now, then = cell.judge.get("fingerprint"), other.judge.get("fingerprint")
    return not differ(now, then) or then == _former(cell) or now == _former(other)


def _former(cell: CellResult) -> str | None:
    return former_fingerprint(cell.identities.judge) if cell.identities and cell.identities.judge else None


def _unlike(cell: CellResult, other: CellResult) -> Iterator[str]:
    if (ours := cell.identities) and (theirs := other.identities):
        options = sorted(ours.task.options.keys() & theirs.task.options.keys() - _OF_THE_ITEMS)
        yield from (name for name in options if ours.task.options[name] != theirs.task.options[name])
        if differ(ours.weights, theirs.weights):
            yield "weights"
        yield from (
            name for name in _DEPLOYED if ours.model.options.get(name) != theirs.model.options.get(name)
        )
    if not same_judge(cell, other):
        yield "judge"
    asked, also = (  # lm-eval may not have logged any
        {item.id: (item.earlier, item.prompt) for item in each.items if item.prompt} for each in (cell, other)
    )
    if any(asked[name] != also[name] for name in asked.keys() & also.keys()):
        yield "prompts"
