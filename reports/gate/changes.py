"""What differs between a cell and its baseline: what rules out a comparison, and what is only listed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from inkshield.core import Identity
from inkshield.reports.pairing import differ, same_judge
from inkshield.reports.schema import CellResult

SAVE_AGAIN = "Make the baseline again with this set-up: pytest --inkshield-save=FILE."
_COMPARED_SHARE = 0.95
_LONGEST_VALUE = 60
_FINGERPRINT = re.compile(r"#[0-9a-f]{16}|[0-9a-f]{32}")


def common_items(cell: CellResult, saved: CellResult) -> set[str]:
    """The ids of the items that ask the same on both sides."""
    ours, theirs = ({item.id: item for item in each.items} for each in (cell, saved))
    # Without fingerprints of its items, a cell shows only that some reference changed, and not which.
    unknown = any(item.fingerprint is None for item in (*cell.items, *saved.items))
    if unknown and ours.keys() == theirs.keys() and differ(cell.data_fingerprint, saved.data_fingerprint):
        return set()
    return {
        name
        for name in ours.keys() & theirs.keys()
        if ours[name].prompt == theirs[name].prompt
        and not differ(ours[name].fingerprint, theirs[name].fingerprint)
    }


def many_left_out(cell: CellResult, saved: CellResult) -> bool:
    most = max(len(each.item_ids) for each in (cell, saved))
    return len(common_items(cell, saved)) < _COMPARED_SHARE * most


def items_left_out(cell: CellResult, saved: CellResult) -> str | None:
    common = common_items(cell, saved)
    added, removed = (len(each.item_ids - common) for each in (cell, saved))
    if not added and not removed:
        return None
    return f"{cell.name}: {added:,} items are new and {removed:,} have gone; {len(common):,} are in both"


def objection(cell: CellResult, saved: CellResult, common: Collection[str]) -> str | None:
    """Why the two cells' scores do not measure the same thing, if so."""
    now, then = (len(each.item_ids) for each in (cell, saved))
    if 2 * len(common) < min(now, then) or not common:
        return (
            f"The baseline ran on other data: {then:,} items then, {now:,} now, and {len(common):,} with the "
            "same id, prompt and references. Use its data and corpus; tasks that cut texts at a token count "
            f"also need its tokenizer. Or accept the change. {SAVE_AGAIN}"
        )
    for name, scorer in cell.identities.scorers.items() if cell.identities else ():
        if saved.identities and differ(scorer, saved.identities.scorers.get(name)):
            return f"The baseline had another {name}, on another scale. Set it as it was then. {SAVE_AGAIN}"
    if differ((cell.judge or {}).get("name"), (saved.judge or {}).get("name")):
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
            "data": None,  # the path differs between machines, and items are compared one by one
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
