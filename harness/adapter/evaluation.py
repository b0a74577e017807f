"""What lm-eval knows of the evaluation in progress, but tells neither its tasks nor its models.

A task is never given the model, nor a model `--seed`. Ours need both, so they are read from the callers.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED


def arguments_of(function: str) -> Mapping[str, Any]:
    """The variables of the call of `lm_eval.evaluator.FUNCTION` that led here. Empty if none did."""
    frame = inspect.currentframe()
    while frame:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("lm_eval.evaluator", function):
            return frame.f_locals
        frame = frame.f_back
    return {}


def given_seed() -> int | None:
    """The first number of `--seed`, unless the seeds are lm-eval's defaults."""
    arguments = arguments_of("simple_evaluate")
    seeds = arguments.get("random_seed"), arguments.get("numpy_random_seed")
    return None if seeds == (DEFAULT_RANDOM_SEED, DEFAULT_OTHER_SEED) else seeds[0]
