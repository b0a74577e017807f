"""From lm-eval's requests to ours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from inkshield.adapter.foreign_metrics import item_id
from inkshield.core import Decoding, Defense, Item, Model, Prompt, Request, Stack
from inkshield.core.errors import ConfigError, NotApplicableError, unknown
from inkshield.core.tokenizer import templating
from inkshield.engine import LocalModel

if TYPE_CHECKING:
    from lm_eval.api.instance import Instance

_LENGTHS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_PLAIN = ("top_p", "top_k", "min_new_tokens")
_KNOWN = {"until", "do_sample", "temperature", *_LENGTHS, *_PLAIN}
_WITHOUT_EFFECT = {"num_beams": 1, "repetition_penalty": 1}
_ONE_TURN = "Set fewshot_as_multiturn to false, which puts the examples into one turn."


class Templated(str):
    """A chat as the model reads it. It remembers its one turn, on which defenses and servers work."""

    prompt: Prompt | None


def render(model: Model, turns: Sequence[Mapping[str, str]], add_generation_prompt: bool = True) -> Templated:
    *before, last = turns
    roles = [turn["role"] for turn in turns]
    single = add_generation_prompt and roles in (["user"], ["system", "user"])
    if isinstance(model, LocalModel):
        with templating(model.name):
            text = model.tokenizer.pretrained.apply_chat_template(
                turns,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                continue_final_message=not add_generation_prompt,
            )
    elif single:
        text = "\n\n".join(turn["content"] for turn in turns)  # the back end applies the template
    else:
        raise NotApplicableError(f"{model.name} can be sent only one turn of a chat. {_ONE_TURN}")
    templated = Templated(text)
    templated.prompt = (
        Prompt(last["content"], True, before[0]["content"] if before else None) if single else None
    )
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
            raise NotApplicableError(f"A defense of the prompt acts on one turn of a chat. {_ONE_TURN}")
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
    text = str(instance.args[0])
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


def untemplated(model: Model) -> str | None:
    """A warning for a chat model that is given plain text."""
    if isinstance(model, LocalModel) and not model.tokenizer.has_chat_template:
        return None
    return f"As is lm-eval's default, the prompts reached {model.name} without a chat template."
