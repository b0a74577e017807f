"""From a judge's name to the judge."""

from collections.abc import Callable

from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError, unknown
from inkshield.judges.base import Judge
from inkshield.judges.chat import ChatJudge
from inkshield.judges.classifier import ClassifierJudge
from inkshield.judges.claude import ClaudeJudge
from inkshield.judges.endpoint import EndpointJudge
from inkshield.judges.local import LocalJudge

_KINDS: dict[str, tuple[str, Callable[[str, Cache | None], Judge]]] = {
    "anthropic": ("MODEL", ClaudeJudge),
    "openai": ("MODEL@URL", EndpointJudge),
    "chat": ("MODEL", ChatJudge),
    "classifier": ("MODEL?QUESTION=LABEL", ClassifierJudge),
}


def load_judge(name: str = "local", cache: Cache | None = None) -> Judge:
    """The judge called `name`. Its models load only when a ruling is not in `cache`.

    Without a cache, rulings last as long as the judge does.
    """
    if name == "local":
        return LocalJudge(cache)
    kind, _, model = name.partition(":")
    if kind not in _KINDS or not model.strip():
        forms = ["local", *(f"{known}:{form}" for known, (form, _) in _KINDS.items())]
        raise ConfigError(unknown("judge", kind, forms))
    return _KINDS[kind][1](model, cache)
