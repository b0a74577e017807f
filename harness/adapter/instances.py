"""From lm-eval's requests to ours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from inkshield.adapter.foreign_metrics import item_id
from inkshield.core import Decoding, Defense, Item, Model, Prompt, Request, Stack, Turn
from inkshield.core.errors import ConfigError, NotApplicableError, unknown
from inkshield.core.tokenizer import templating
from inkshield.engine import LocalModel

if TYPE_CHECKING:
    from lm_eval.api.instance import Instance

_LENGTHS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_PLAIN = ("top_p", "top_k", "min_new_tokens")
_KNOWN = {"until", "do_sample", "temperature", *_LENGTHS, *_PLAIN}
_WITHOUT_EFFECT = {"num_beams": 1, "repetition_penalty": 1}
_BEGUN = "a reply that the task begins itself. Choose a task without gen_prefix, or no chat template."


class Templated(str):
    """A chat as the model reads it."""

    prompt: Prompt | None
    """Its turns, on which defenses and servers work. None if the task begins the reply itself."""
    asked: str
    """Without the model's system prompt, so that items still pair when that changes."""


def render(
    model: Model,
    system: str | None,
    turns: Sequence[Mapping[str, str]],
    add_generation_prompt: bool = True,
) -> Templated:
    """`system` is the model's own."""
    *before, last = (Turn(turn["role"], turn["content"]) for turn in turns)
    own = before.pop(0).content if before and before[0].role == "system" else None
    prompt = Prompt(last.content, True, own, tuple(before))
    whole = add_generation_prompt and last.role == "user"

    def text(chat: Prompt) -> str:
        if isinstance(model, LocalModel):
            with templating(model.name):
                return str(
                    model.tokenizer.pretrained.apply_chat_template(
                        [*chat.turns[:-1], last._asdict()],
                        tokenize=False,
                        add_generation_prompt=add_generation_prompt,
                        continue_final_message=not add_generation_prompt,
                    )
                )
        if not whole:
            raise NotApplicableError(f"{model.name} cannot be sent {_BEGUN}")
        return chat.plain  # the back end applies the template

    asked = text(prompt)
    templated = Templated(text(prompt.deployed(system)) if system else asked)
    templated.prompt, templated.asked = prompt if whole else None, asked
    return templated


def as_text(text: str, model: LocalModel) -> Prompt:
    """`text` to be continued, less any start token that the tokenizer would add a second time."""
    tokenizer = model.tokenizer
    added = tokenizer.prompt_ids(Prompt("", chat=False))[:1]
    if added and tokenizer.encode([text])[0][:1] == added:
        text = text[tokenizer.spans(text)[0][1] :]
    return Prompt(str(text), chat=False)


def _prompt(text: str, model: Model, stack: Stack) -> Prompt:
    if isinstance(text, Templated):
        if text.prompt:
            return text.prompt
        if any(part.overrides(Defense.edit_prompts) for part in stack.parts):
            raise NotApplicableError(f"A defense of the prompt cannot act on {_BEGUN}")
    return as_text(text, model) if isinstance(model, LocalModel) else Prompt(text, chat=False)


def decoding_options(gen_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Those fields of `Decoding` that `gen_kwargs` sets, read as lm-eval reads them."""
    from lm_eval.models.utils import normalize_gen_kwargs

    for name, value in gen_kwargs.items():
        if name not in _KNOWN and (name, value) not in _WITHOUT_EFFECT.items():
            raise ConfigError(f"inkshield cannot decode with this. {unknown('gen_kwarg', name, _KNOWN)}")
    normal = normalize_gen_kwargs(dict(gen_kwargs))
    options = {name: normal[name] for name in (*_PLAIN, "temperature") if name in normal}
    if "until" in gen_kwargs:
        options["stop"] = tuple(str(stop) for stop in normal["until"] if stop)
    if gen_kwargs.keys() & _LENGTHS:
        options["max_new_tokens"] = normal["max_gen_toks"]
    return options


def decoding_of(gen_kwargs: Mapping[str, Any]) -> Decoding:
    from lm_eval.defaults import DEFAULT_MAX_GEN_TOKS

    temperature = 1.0 if gen_kwargs.get("do_sample") else 0.0
    defaults = {"max_new_tokens": DEFAULT_MAX_GEN_TOKS, "temperature": temperature}
    return Decoding(**defaults | decoding_options(gen_kwargs))


def item_of(instance: Instance) -> Item:
    given = instance.args[0]
    text = given.asked if isinstance(given, Templated) else str(given)
    return Item(text if instance.doc_id is None else item_id(instance.task_name, instance.doc_id), text)


def requests_of(instances: Sequence[Instance], model: Model, stack: Stack) -> list[tuple[Item, Request]]:
    """An instance that is listed several times, as lm-eval does for `repeats`, is sampled afresh."""
    seen: Counter[str] = Counter()
    asked = []
    for instance in instances:
        item, (text, gen_kwargs) = item_of(instance), instance.args
        asked.append(
            (item, Request(_prompt(text, model, stack), decoding_of(gen_kwargs), sample=seen[item.id]))
        )
        seen[item.id] += 1
    return asked


def untemplated(model: Model, system: str | None) -> str | None:
    """A warning for a chat model that is given plain text."""
    if isinstance(model, LocalModel) and not model.tokenizer.has_chat_template and not system:
        return None
    lacking = "a chat template, and so without its `system`" if system else "a chat template"
    return f"As is lm-eval's default, the prompts reached {model.name} without {lacking}."
