"""Models whose weights are not in this process, and what can be done with them."""

from inkshield.core.cache import Cache
from inkshield.core.config import ModelConfig
from inkshield.core.context import Setup
from inkshield.core.defense import Defense
from inkshield.core.fingerprints import digest
from inkshield.core.registry import Registry
from inkshield.core.stack import Stack

backend = Registry("back end")
"""By `ModelConfig.source`: functions of (name, settings, catalogue, cache) that return a `Model`."""

END_UNKNOWN = "end_unknown"
"""In `Generation.notes`: the back end does not say whether the token limit cut it off."""

RESUME = "Finished requests are saved: run the same command again to resume."
"""Ends the reason of a cell whose failure leaves the run on its model unfinished."""


class ServerSide(Defense):
    """A defense that a server applies when it is asked to."""

    def check_absent(self, texts: list[str], setup: Setup) -> None:
        """Raise `ModelError` if texts that were requested without the defense show it."""
        raise NotImplementedError


def server_side(stack: Stack) -> ServerSide | None:
    return next((part for part in stack.parts if isinstance(part, ServerSide)), None)


def misfit(stack: Stack, model: ModelConfig) -> str | None:
    """Why the defense cannot be applied to such a model, if so."""
    served = server_side(stack)
    others = Stack(tuple(part for part in stack.parts if part is not served))
    if served and model.source != "url":
        return "This defense is applied by a server, so it needs a model with a url and no backend."
    if served and len(stack.candidates) > 1:
        return "A server marks under one key, which makes all candidates the same."
    if model.source != "path" and others.needs_weights:
        return "This defense acts on weights or tokens, which only a model with a path lays open."
    if model.source == "outputs" and any(
        part.overrides(Defense.edit_prompts, Defense.choose) for part in stack.parts
    ):
        return "A file of outputs was made already, so no defense can act on it."
    return None


def run_number(model: ModelConfig, cache: Cache) -> int:
    """Part of the cache key of a model whose weights cannot be seen. `end_run` moves it on."""
    key = _counter(model)
    return int(cache.get([key]).get(key, 0))


def end_run(model: ModelConfig, cache: Cache) -> None:
    """No later run reuses the outputs so far."""
    cache.put({_counter(model): run_number(model, cache) + 1})


def _counter(model: ModelConfig) -> str:
    return digest("runs ended", model.url, model.backend, model.name, model.args, model.revision)
