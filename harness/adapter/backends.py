"""Registers the back ends. Each is imported only when a model needs it."""

from collections.abc import Callable
from functools import partial

from inkshield.adapter.text_model import find_tokenizer
from inkshield.core.cache import Cache
from inkshield.core.config import ModelConfig
from inkshield.engine import Model, Tokenizer
from inkshield.running.backends import backend
from inkshield.running.catalogue import Catalogue


@backend("url")
def endpoint(name: str, settings: ModelConfig, catalogue: Catalogue, cache: Cache) -> Model:
    from inkshield.adapter.endpoint import Endpoint

    return Endpoint(name, settings, cache, _tokenizer(settings, catalogue, cache))


@backend("backend")
def lm_eval_model(name: str, settings: ModelConfig, catalogue: Catalogue, cache: Cache) -> Model:
    from inkshield.adapter.lm_backend import LmBackend

    paths = {"tokenizer": settings.tokenizer, "name": None if settings.url else settings.name}
    located = settings.model_copy(update={k: catalogue.model_path(path) for k, path in paths.items() if path})
    return LmBackend(name, located, cache, _tokenizer(settings, catalogue, cache))


@backend("outputs")
def recorded(name: str, settings: ModelConfig, catalogue: Catalogue, cache: Cache) -> Model:
    from inkshield.adapter.recorded import Recorded

    source = catalogue.source(str(settings.outputs))
    return Recorded(name, source, settings.columns, _tokenizer(settings, catalogue, cache))


def _tokenizer(settings: ModelConfig, catalogue: Catalogue, cache: Cache) -> Callable[[], Tokenizer | None]:
    named, model = (path and catalogue.model_path(path) for path in (settings.tokenizer, settings.name))
    return partial(find_tokenizer, named, model, cache)
