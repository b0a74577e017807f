"""What differs between a cell and its baseline: what rules out a comparison, and what is only listed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from inkshield.core import Identity
from inkshield.reports.pairing import differ, same_judge
from inkshield.reports.schema import CellResult

SAVE_AGAIN = "Make the baseline again with this set-up: pytest --inkshield-save=FILE."
_LONGEST_VALUE = 60
_FINGERPRINT = re.compile(r"#[0-9a-f]{16}|[0-9a-f]{32}")


def objection(cell: CellResult, saved: CellResult) -> str | None:
    """Why the two cells' scores do not measure the same thing, if so."""
    ours, theirs = ({item.id: item.prompt for item in each.items} for each in (cell, saved))
    if ours != theirs or differ(cell.data_fingerprint, saved.data_fingerprint):
        how = (
            f"{len(theirs):,} items then, {len(ours):,} now"
            if len(ours) != len(theirs)
            else "as many items, but other ids, prompts or references"
        )
        return (
            f"The baseline ran on other data ({how}). Use its data, limit and corpus; tasks that cut texts "
            f"at a token count also need its tokenizer. Or accept the change. {SAVE_AGAIN}"
        )
    for name, scorer in cell.identities.scorers.items() if cell.identities else ():
        if saved.identities and differ(scorer, saved.identities.scorers.get(name)):
            return f"The baseline had another {name}, on another scale. Set it as it was then. {SAVE_AGAIN}"
    now, then = cell.judge or {}, saved.judge or {}
    if differ(now.get("name"), then.get("name")):
        return (
            f"The baseline had another judge. Set `judge` as it was then, or accept the change. {SAVE_AGAIN}"
        )
    if not same_judge(cell, saved):
        return (
            "The baseline had another version of this judge: its models or its rules have changed, as they "
            "may when inkshield is upgraded. Install the version that made the baseline, or go back to the "
            f"baseline's commit and score it with this one. {SAVE_AGAIN}"
        )
    return None


def list_changes(pairs: Iterable[tuple[CellResult, CellResult]]) -> list[str]:
    """One line for each setting that differs between a cell and its baseline, however many cells share it."""
    owners: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for cell, saved in pairs:
        versioned = bool(saved.identities and saved.identities.task.version)
        now, then = _settings(cell, versioned), _settings(saved, versioned)
        for part in ("model", "defense", "task"):
            for change in _changes("", then[part], now[part]):
                owners[part, change][getattr(cell, part)] = None
    return [f"{part} {', '.join(names)}: {change}" for (part, change), names in owners.items()]


def _settings(cell: CellResult, versioned: bool) -> dict[str, Any]:
    def shown(identity: Identity) -> dict[str, Any]:
        return {"version": identity.version if versioned else None, **identity.settings}

    made_by = cell.identities
    stack = [{"kind": part.name, **shown(part)} for part in made_by.defense] if made_by else []
    return {
        "model": shown(made_by.model) if made_by else {},
        "defense": stack[0] if len(stack) == 1 else {f"part{i}": part for i, part in enumerate(stack, 1)},
        "task": {
            **(shown(made_by.task) if made_by else {}),
            "seeds": sorted({item.seed for item in cell.items}),
            "judged": cell.judge is not None,
            "data": None,  # the path differs between machines, and the content was found equal
        },
    }


def _changes(name: str, then: object, now: object) -> Iterator[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then | now:
            yield from _changes(f"{name}.{key}" if name else key, then.get(key), now.get(key))
    elif then != now:
        old, new = _plain(then), _plain(now)
        yield f"{name} {old} -> {new}" if old and new else f"{name} changed"


def _plain(value: object) -> str | None:
    """Numbers and names are shown. Prose, such as a system prompt, could quote the protected corpus."""
    if isinstance(value, list):
        plain = all(map(_plain, value))
    else:
        plain = (
            not isinstance(value, dict)
            and len(str(value).split()) == 1
            and not _FINGERPRINT.fullmatch(str(value))
        )
    text = "unset" if value is None else str(value)
    return text if plain and len(text) <= _LONGEST_VALUE else None
