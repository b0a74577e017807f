"""Chat templates: the same text on every day, and no turn left out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from inkshield.core.errors import ConfigError, InkshieldError, ModelError

Turns = Sequence[Mapping[str, Any]]

TODAY = datetime(2025, 1, 1)
# A template can be given no function, so this one is written in Jinja. It hides transformers' own.
_FIELDS = {f"%{code}": TODAY.strftime(f"%{code}") for code in "aAbBdHIjmMpSyY"}
_FIELDS |= {"%-d": "1", "%-m": "1", "%F": "2025-01-01", "%T": "00:00:00", "%Z": "", "%z": ""}
_REPLACED = "".join(f" | replace({code!r}, {value!r})" for code, value in _FIELDS.items())
_CLOCK = "{% macro strftime_now(format) %}{{ format" + _REPLACED + " }}{% endmacro +%}"
SWITCHES = ("enable_thinking", "thinking")  # Qwen's name for it; DeepSeek's and Granite's
_OURS = {"messages", "add_generation_prompt"}
_SYSTEM, _USER = {"role": "system", "content": "zqsystem"}, {"role": "user", "content": "zquser"}


def habits_of(pretrained: Any) -> dict[str, bool]:
    """What a tokenizer's template does with a small chat. Some drop what they cannot take, with no error."""

    def tried(turns: Turns, **variables: Any) -> str:
        try:
            return _apply(pretrained, turns, variables)
        except ModelError:
            return ""

    parts = _USER["content"] not in tried([_USER]) and _USER["content"] in tried(_in_parts([_USER]))
    alone, both = (_in_parts(turns) if parts else turns for turns in ([_USER], [_SYSTEM, _USER]))
    return {
        "parts": parts,
        "no_system": bool(tried(alone)) and _SYSTEM["content"] not in tried(both),
        "thinks": tried(alone) != tried(alone, **dict.fromkeys(SWITCHES, False)),
    }


def check_variables(template: str, variables: Mapping[str, Any], model: str) -> None:
    for name in variables:
        if name in _OURS or not re.search(rf"\b{re.escape(name)}\b", template):
            raise ConfigError(
                f"The chat template of {model!r} has no variable {name!r} to set. "
                "Correct it in template_args, or leave it out."
            )


def render(
    pretrained: Any,
    habits: Mapping[str, bool],
    turns: Turns,
    thinking: bool | None,
    variables: Mapping[str, Any],
    add_generation_prompt: bool,
) -> str:
    turns = _without_system(turns) if habits["no_system"] else turns
    switches = {} if thinking is None else dict.fromkeys(SWITCHES, thinking)
    text = _apply(
        pretrained,
        _in_parts(turns) if habits["parts"] else turns,
        {**switches, **variables},
        add_generation_prompt,
    )
    if thinking is False and text.rstrip().endswith(("<think>", "<|start|>assistant")):
        raise ConfigError(
            f"The chat template of {pretrained.name_or_path!r} cannot switch thinking off. "
            "Leave `thinking` out, and the model gets room to think."
        )
    return text


def _apply(pretrained: Any, turns: Turns, variables: Mapping[str, Any], reply: bool = True) -> str:
    ours = {"tokenize": False, "add_generation_prompt": reply, "continue_final_message": not reply}
    with templating(pretrained.name_or_path):
        source = pretrained.get_chat_template(tools=variables.get("tools"))
        source = _CLOCK + source if "strftime_now" in source else source
        return str(pretrained.apply_chat_template(turns, **{**variables, **ours}, chat_template=source))


def _without_system(turns: Turns) -> Turns:
    """Each system turn goes in front of the user's next one."""
    kept, waiting = [], []
    for turn in turns:
        if turn["role"] == "system":
            waiting.append(turn["content"])
        elif turn["role"] == "user":
            kept.append({**turn, "content": "\n\n".join([*waiting, turn["content"]])})
            waiting = []
        else:
            kept.append(dict(turn))
    return kept


def _in_parts(turns: Turns) -> Turns:
    """As the template of a model that also takes images may want them."""
    return [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in turns]


@contextmanager
def templating(model: str) -> Iterator[None]:
    """A chat template is the model's own code, and its errors can quote the turns."""
    from jinja2 import TemplateError

    try:
        yield
    except InkshieldError:
        raise
    except (TemplateError, TypeError, ValueError) as error:
        raise ModelError(
            f"The chat template of {model!r} refused a prompt. "
            "Some take only turns that alternate, beginning with the user's.",
            detail=str(error),
        ) from None
