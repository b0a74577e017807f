"""The way from a request to its completion, and the one decode loop. Importing this does not import torch."""

from inkshield.engine.local_model import LocalModel, load_model, local
from inkshield.engine.model import LanguageModel, backend

__all__ = ["LanguageModel", "LocalModel", "backend", "load_model", "local"]
