"""The ways to reach a model that is not in this process. For one that is, the back end is the engine."""

from inkshield.backends.base import Backend
from inkshield.backends.endpoint import Endpoint
from inkshield.backends.lm_eval_model import LmEvalModel
from inkshield.backends.recorded import Recorded

__all__ = ["Backend", "Endpoint", "LmEvalModel", "Recorded"]
