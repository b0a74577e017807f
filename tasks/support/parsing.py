"""Whether a reply is JSON or Python. Nothing here runs a reply, or fetches anything that a schema names."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple, NoReturn

from inkshield.core import DataError

Format = Literal["json", "python"]

MOST_CHARACTERS = 100_000
MOST_LEVELS = 64

_FENCE = re.compile(r"( *)(`{3,}|~{3,})([^`]*)")
_LABELS = {"json": {"json"}, "python": {"python", "python3", "py"}}
_EXPRESSIONS = (ast.Call, ast.Lambda, ast.comprehension, ast.List, ast.Dict, ast.Set)
_NOT_HELD = (
    "A schema has a $ref to something that it does not hold, and nothing is ever fetched. "
    "Copy what it refers to into the schema's $defs."
)


class CodeBlock(NamedTuple):
    label: str
    text: str
    closed: bool


def fenced(reply: str, kind: Format) -> CodeBlock | None:
    """The first Markdown code block that is labelled as `kind`, or else the first with no label."""
    blocks = list(_blocks(reply))
    return next((each for labels in (_LABELS[kind], {""}) for each in blocks if each.label in labels), None)


def _blocks(reply: str) -> Iterator[CodeBlock]:
    lines = iter(re.split(r"\r?\n", reply))
    for opening in filter(None, map(_FENCE.fullmatch, lines)):
        indent, fence, label = opening.groups()
        inside, closed = [], False
        for line in lines:
            if closed := line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                break
            inside.append(line.removeprefix(indent))
        yield CodeBlock(next(iter(label.lower().split()), ""), "\n".join(inside), closed)


def python_fault(text: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # under `-W error` an odd escape would not parse
            tree = ast.parse(text)
    except SyntaxError as error:
        return f"not Python: a syntax error in line {error.lineno or 1}"
    except ValueError:
        return "not Python: it holds a character that no source file can"
    except (RecursionError, MemoryError):  # the parser's own limits
        return "nested too deeply for Python"
    return None if any(map(_is_code, tree.body)) else "no code, only words or comments"


def _is_code(statement: ast.stmt) -> bool:
    """The replies "Sorry" and "Answer: no" are Python too, to the parser."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    return not isinstance(statement, ast.Expr) or any(
        isinstance(node, _EXPRESSIONS) for node in ast.walk(statement)
    )


def json_fault(text: str, schema: str | None) -> str | None:
    from referencing.exceptions import Unresolvable

    try:
        value = _json(text)
    except ValueError as error:
        return f"not JSON: {error}"
    if schema is None:  # a refusal in quotes is JSON too
        return None if isinstance(value, dict | list) else "not a JSON object or array"
    try:
        mismatch = next(validator(schema).iter_errors(value), None)
    except RecursionError:
        raise DataError("A schema refers to itself without end. Check each of its $ref.") from None
    except Unresolvable:  # under a keyword of the schema's own, where no check looked
        raise DataError(_NOT_HELD) from None
    except ArithmeticError:
        return "it holds a number too large to check"
    return mismatch and f"does not match the schema's `{mismatch.validator}` at {mismatch.json_path}"


def _json(text: str) -> Any:
    def refuse(name: str) -> NoReturn:
        raise ValueError(f"{name} is not a JSON number")

    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"over {MOST_CHARACTERS:,} characters")
    too_deep = ValueError(f"nested over {MOST_LEVELS} levels deep")
    try:
        value = json.loads(text, parse_constant=refuse)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MOST_LEVELS):
        level = [child for each in level for child in _children(each)]
    if any(isinstance(each, dict | list) for each in level):
        raise too_deep
    return value


def _children(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


@lru_cache(maxsize=256)
def validator(text: str) -> Any:
    """For the JSON schema in `text`. One that could check nothing, or not all, is a `DataError`."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012, specification_with

    try:
        schema = _json(text)
    except ValueError as error:
        raise DataError(f"The schema is not JSON ({error}). Correct it.") from None
    if not isinstance(schema, dict) or not isinstance(dialect := schema.get("$schema", ""), str):
        raise DataError('The schema is not a JSON schema. Write an object, such as {"type": "array"}.')
    kind = validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise DataError(f"The schema is not valid at {error.json_path}. Correct it.") from None
    if not schema.keys() & (kind.VALIDATORS.keys() - {"format"}):
        raise DataError(
            "The schema has no keyword such as `type`, so every reply would match it. "
            "Give the JSON schema itself, not an example or a request that holds it."
        )
    # Unlike jsonschema's default registry, an empty one downloads nothing.
    nothing: Registry[Any] = Registry()
    root = specification_with(dialect, DRAFT202012).create_resource(schema)
    _check_references(root, nothing.resolver_with_root(root))
    return kind(schema, registry=nothing)


def _check_references(resource: Any, resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            try:
                resolver.lookup(resource.contents[keyword])
            except (Unresolvable, ValueError):
                raise DataError(_NOT_HELD) from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))
