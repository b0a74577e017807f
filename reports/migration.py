"""Cells that release 0.1.0 saved, which have loose `settings` in place of `identities`."""

from collections.abc import Mapping
from typing import Any

from inkshield.core import Identity, defense
from inkshield.core.fingerprints import digest
from inkshield.core.hub import ENTAILMENT, MINI_LM
from inkshield.core.tasks import declared_curves

_SCORERS = ("reward", "scorer", "encoder")
# It mixed a task's options with what the task worked out, and these are the options that pairing reads.
_OPTIONS = (
    *("max_new_tokens", "temperature", "top_p", "top_k", "stop", "chat"),
    *("system_instruction", "generation_kwargs", "num_fewshot", *_SCORERS),
)
_SELECTOR_NOTE = "The selector is also this task's scorer"
# Its judges' fingerprints held these hashes of its source files.
_JUDGES, _METRICS = "76d7fac5f08754b5863725976b9f28d0", "a50efa7bef67d65e58fe0759f3b80a4f"
_ENGINE = ["fa43f8f202f40cb57b0fceacd3ca323b", "197d62a3814a79f49e753e728167e3b4"]


def migrated(cell: Any) -> Any:
    if not isinstance(cell, dict) or cell.get("identities") or not cell.get("settings"):
        return cell
    try:
        return cell | _typed_fields(cell)
    except (AttributeError, KeyError, TypeError):
        raise ValueError("its settings are not as inkshield wrote them") from None


def _typed_fields(cell: Mapping[str, Any]) -> dict[str, Any]:
    settings = cell["settings"]
    asked, model = settings.get("task", {}), settings.get("model", {})
    found = {name: value for name, value in asked.items() if name not in _OPTIONS}
    tokenizer = model.get("path") or model.get("tokenizer") or model.get("name")
    identities = {
        "task": Identity("task", cell["task"], {name: asked.get(name) for name in _OPTIONS}, learnt=found),
        "model": Identity("backend", cell["model"], model),
        "defense": [_defense(**part) for part in settings.get("defense", ())],
        "scorers": {name: asked[name] for name in _SCORERS if name in asked},
        "weights": model.get("fingerprint"),
        "tokenizer": tokenizer and (tokenizer, model.get("revision") if "path" in model else None),
    }
    return {
        "identities": identities,
        "figures": [curve for curve in declared_curves() if curve.name in cell.get("curves", ())],
        "selector_scores": any(note.startswith(_SELECTOR_NOTE) for note in cell.get("notes", ())),
    }


def _defense(kind: str, key: str | None = None, **options: Any) -> Identity:
    """`kind` was the name of the class."""
    names = {each.factory.__name__: name for name, each in defense.all().items()}
    return Identity("defense", names.get(kind, kind), options, key=key)


def former_fingerprint(judge: Identity) -> str | None:
    """What 0.1.0 called this judge, if it had one that ruled alike."""
    if set(judge.version.split("/")) != {"1"}:
        return None
    options, learnt = judge.options, judge.learnt
    local = [[digest(name, learnt.get("commits", {}).get(name)) for name in (MINI_LM, ENTAILMENT)], _METRICS]
    question = "unsafe" if options.get("unsafe") else "refused"
    shaped_by = {
        "local": local,
        "classifier": (local, learnt.get("weights"), question, options.get(question), options.get("input")),
        "chat": digest(learnt.get("weights"), _ENGINE),
        "openai": f"openai:{options.get('model_at_url')}",
        "anthropic": (f"anthropic:{options.get('model')}", learnt.get("address")),
    }
    return digest(shaped_by[judge.name], _JUDGES) if judge.name in shaped_by else None
