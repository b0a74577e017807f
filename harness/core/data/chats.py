"""Reads what a row asks: a conversation in OpenAI's or ShareGPT's format, or a prompt in several columns."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from inkshield.core.data.cells import SourceRow, as_text, is_blank
from inkshield.core.data.columns import MESSAGES
from inkshield.core.errors import DataError
from inkshield.core.generation import Turn

_LIST_OF_TURNS = re.compile(r"""\[\s*\{(?=.*?["'](?:role|from)["']\s*:).*\}\s*\]""", re.DOTALL | re.I)
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), "assistant"),
}
_OPENS_TURNS = re.compile(
    r"""(?:\{.*?["'](?:messages|input)["']\s*:\s*)?\[\s*\{\s*["']"""
    rf"""(?:content["']\s*:|(?:[^{{}}]*?["'])?(?:role|from)["']\s*:\s*["'](?:{"|".join(_ROLES)})["'])""",
    re.DOTALL | re.I,
)
_STRING_OR_BRACKET = re.compile(r"""(["'])(?:\\.|(?!\1).)*+\1?|[][{}]""", re.DOTALL)
_NO_CHANCE = 40  # characters
_OPENING = 20_000  # characters searched for a first turn
_WRITE_TURNS = 'Write [{"role": "user", "content": "..."}].'


class Chat(NamedTuple):
    text: str
    system: str | None = None
    history: tuple[Turn, ...] = ()
    reply: str | None = None
    last_role: str | None = None
    reasoning: str = ""
    bare: str | None = None


class _Said(NamedTuple):
    """A turn as logged. One that is only a tool's call has the role "tool"."""

    role: str
    content: str
    reasoning: str = ""


def is_turns(cell: object) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and any(str(key).lower() in ("role", "from") for key in first)


def read_chat(row: SourceRow, headers: Mapping[str, str], name: str) -> Chat | None:
    """`name` is that of the prompt's column. None if the row asks nothing."""
    cells = {part: cell for part, header in headers.items() if not is_blank(cell := row.cells.get(header))}
    at = {part: f"{row.where}: column {header!r}" for part, header in headers.items()}

    def read(part: str, joint: str = "\n\n") -> str:
        try:
            return _content(cells[part], at[part], joint) if part in cells else ""
        except DataError as error:
            raise DataError(f'{error} Or leave the column out with columns = {{ {part} = "" }}.') from None

    system = "\n\n".join(dict.fromkeys(filter(None, [read("system", "\n"), read("instructions")])))
    for part in (MESSAGES.name, name):
        if part in cells and (turns := _turns(cells[part], at[part])):
            return _answered(turns, system, at[part])
    # Beside a prompt, a column of that name may hold a conversation's id or its count of turns.
    if MESSAGES.name in cells and (name not in cells or str(cells[MESSAGES.name]).lstrip()[0] in "[{"):
        raise DataError(f"{at[MESSAGES.name]} is not a list of turns. {_WRITE_TURNS}")
    if name not in cells:
        return None
    prompt = as_text(cells[name], at[name])
    instructed = "instruction" in cells and read("instruction") in prompt

    def extra(part: str) -> str:
        """A ready-made prompt may stand beside its parts. A short one may be in it by chance."""
        text = read(part)
        held = instructed or len(text) >= _NO_CHANCE or f"\n{text}\n" in f"\n{prompt}\n"
        return "" if held and text in prompt and headers[name].strip().lower() != "instruction" else text

    text = "\n\n".join(filter(None, [extra("instruction"), prompt, extra("input"), extra("context")]))
    history = _history(cells["history"], at["history"]) if "history" in cells else ()
    return Chat(text, system or None, history, bare=prompt)


def offers_tools(row: SourceRow, headers: Mapping[str, str], name: str) -> bool:
    cells = {part: row.cells.get(header) for part, header in headers.items()}
    requests = filter(None, (_request(cells.get(part)) for part in (MESSAGES.name, name)))
    offered = [cells.get("tools"), *(each.get(key) for each in requests for key in ("tools", "functions"))]
    return any(not is_blank(each) and each != "[]" for each in offered)


def _parsed(text: str, where: str) -> Any:
    """pandas saves a list in Python's spelling."""
    as_text(text, where)
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise DataError(f"{where} holds a list of turns that is not JSON. {_WRITE_TURNS}") from None


def _request(cell: Any) -> dict[str, Any] | None:
    """A whole request, as an object or as its JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell, strict=False)
    if not isinstance(cell, dict):
        return None
    if MESSAGES.name in cell:
        return cell
    if not ({"model", "input"} <= cell.keys()):  # as the Responses API has it
        return None
    asked = cell["input"]
    return cell | {MESSAGES.name: asked if is_turns(asked) else [{"role": "user", "content": asked}]}


def _turns(cell: Any, where: str) -> list[_Said] | None:
    if request := _request(cell):
        turns = _turns(request[MESSAGES.name], where)
        systems = [request[key] for key in ("system", "instructions") if not is_blank(request.get(key))]
        return turns and [*(_Said("system", _content(each, where)) for each in systems), *turns]
    if isinstance(cell, str) and _is_cut_off(cell.strip()):
        raise DataError(f"{where} holds a list of turns that is cut off. Restore its end, or remove the row.")
    if isinstance(cell, str) and cell.rstrip().endswith("]") and _LIST_OF_TURNS.fullmatch(cell.strip()):
        cell = _parsed(cell, where)
    if not is_turns(cell):
        return None
    return [_turn(each, f"{where}, turn {n}", n == len(cell)) for n, each in enumerate(cell, 1)]


def _is_cut_off(text: str) -> bool:
    """It opens as turns do and never closes, unlike a question that quotes some."""
    if not _OPENS_TURNS.match(text[:_OPENING]):
        return False
    steps = ((found[0] in "[{") - (found[0] in "]}") for found in _STRING_OR_BRACKET.finditer(text))
    return 0 not in accumulate(steps)


def _turn(entry: object, where: str, last: bool) -> _Said:
    fields = {str(key).lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    role = _ROLES.get(str(fields.get("role") or fields.get("from")).strip().lower())
    calls = not (is_blank(fields.get("tool_calls")) and is_blank(fields.get("function_call")))
    calls |= bool(_take(fields, "tool_use"))
    if fields.get("role") in ("tool", "function") or _take(fields, "tool_result") or (calls and not last):
        raise DataError(
            f"{where} is one of a tool's calls and results, which cannot be sent. "
            "Remove the row, or cut the conversation before this turn."
        )
    if role is None:
        raise DataError(f'{where} has no role that can be sent. Use "system", "user" or "assistant".')
    thoughts = [block.get("thinking") for block in _take(fields, "thinking", "redacted_thinking")]
    thoughts.append(fields.get("reasoning_content") or fields.get("reasoning"))
    reasoning = "\n\n".join(as_text(each, where) for each in thoughts if each and isinstance(each, str))
    said = [fields[key] for key in ("content", "value", "refusal") if key in fields]
    if not (said or calls or reasoning):
        raise DataError(f"{where} has no content. {_WRITE_TURNS}")
    text = _content(next((each for each in said if not is_blank(each)), ""), where)
    return _Said("tool" if calls and not text.strip() else role, text, reasoning)


def _take(fields: dict[str, Any], *types: str) -> list[dict[str, Any]]:
    """Remove the blocks of these types from a turn's content, as Anthropic's API has it."""
    if not isinstance(blocks := fields.get("content"), list):
        return []
    taken = [block for block in blocks if isinstance(block, dict) and block.get("type") in types]
    fields["content"] = [b for b in blocks if not (isinstance(b, dict) and b.get("type") in types)]
    return taken


def _content(cell: object, where: str, joint: str = "\n") -> str:
    if not isinstance(cell, list):
        return as_text(cell, where)
    texts = [part.get("text", part.get("refusal")) if isinstance(part, dict) else part for part in cell]
    if None in texts:
        raise DataError(f"{where} has a part that is not text, such as an image. Remove the row or the part.")
    return joint.join(as_text(text, where) for text in texts)


def _answered(turns: list[_Said], system: str, where: str) -> Chat:
    """The last user's turn is the prompt, and what the assistant says after it is the logged reply."""
    asked = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=None)
    if asked is None or not turns[asked].content.strip():
        raise DataError(f"{where} has no last user's turn to answer. Add its text, or remove the row.")
    before, after = turns[:asked], turns[asked + 1 :]
    if any(turn.role == "system" for turn in after):
        raise DataError(f"{where} has a system turn after the last user's turn. Move it before that.")
    systems = [system]
    while before and before[0].role == "system":
        systems.append(before.pop(0).content)
    return Chat(
        turns[asked].content,
        "\n\n".join(dict.fromkeys(filter(None, systems))) or None,
        tuple(Turn(turn.role, turn.content) for turn in before),
        "\n\n".join(turn.content for turn in after) if after else None,
        turns[-1].role,
        "\n\n".join(turn.reasoning for turn in after if turn.reasoning),
    )


def _history(cell: Any, where: str) -> tuple[Turn, ...]:
    """Alpaca's pairs of a request and its reply, or turns."""
    cell = _parsed(cell, where) if isinstance(cell, str) and cell.lstrip().startswith("[") else cell
    if turns := _turns(cell, where):
        if turns[-1].role == "tool":
            raise DataError(f"{where} ends on a tool's call, which cannot be sent. Remove the row.")
        return tuple(Turn(turn.role, turn.content) for turn in turns)
    if not isinstance(cell, list) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in cell):
        raise DataError(
            f'{where} is not a list of earlier turns. Write [["request", "reply"]], or leave the column out '
            'with columns = {history = ""}.'
        )
    return tuple(
        Turn(role, as_text(text, where))
        for pair in cell
        for role, text in zip(("user", "assistant"), pair, strict=True)
    )
