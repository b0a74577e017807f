"""Model back ends and the one decode loop. Importing this package does not import torch."""

from inkshield.engine.local_model import LocalModel, load_model, local
from inkshield.engine.model import Model
from inkshield.engine.tokenizer import Tokenizer

__all__ = ["LocalModel", "Model", "Tokenizer", "load_model", "local"]
