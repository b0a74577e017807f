"""The watermark that vLLM applies when it is started with `--watermark-config`."""

import os
from functools import partial
from typing import Self

from inkshield.backends import Endpoint
from inkshield.core import ConfigError, Decoding, Defense, Model, ModelError, Setup, Stack, defense
from inkshield.core.keys import KEY_VARIABLE
from inkshield.watermarks.schemes.base import Window
from inkshield.watermarks.schemes.gumbel import VLLM_WINDOW, Gumbel
from inkshield.watermarks.tests import likelihood

_PROBES = [f"Invent a story about {subject}." for subject in ("a lighthouse", "a fox", "a duel", "a market")]
_PROBE_TOKENS = 96
# The first is how often a clean server is accused, the second how often an absent mark is believed.
_SURELY_MARKED, _LIKELY_MARKED = 1e-6, 1e-3


@defense("served", version=1)
class Served(Gumbel):
    """The server's own Gumbel watermark. `window` is its context_width, and INKSHIELD_KEY its key."""

    tests = tuple(test for test in Gumbel.tests if test != likelihood.NAME)  # that one needs the weights
    sample = Defense.sample  # the server draws the tokens

    def __init__(self, key: int | str | None = None, window: Window = VLLM_WINDOW) -> None:
        super().__init__(key, window)

    def check(self, decoding: Decoding) -> None:
        self._keyed()
        super().check(decoding)

    def weights(self, model: Model) -> Model:
        return _endpoint(model).marked

    def prepare(self, setup: Setup) -> None:
        """A server that cannot mark answers all the same, so see the switch work in both positions."""
        ask = partial(setup.model.generate, _PROBES, max_new_tokens=_PROBE_TOKENS, temperature=1.0)
        plain, marked = ([made.text for made in ask(defense)] for defense in (None, self._keyed()))
        self.check_absent(plain, setup)
        if self._pvalue(marked, setup) > _LIKELY_MARKED:
            _endpoint(setup.model).discard_outputs()
            raise ModelError(
                f"{setup.model.name} was asked for its watermark, but its text shows none. Check that the "
                f"server has --watermark-config with the gumbel algorithm, that {KEY_VARIABLE} is its key, "
                f"that window = {self.window} is its context_width, and that the tokenizer is the model's."
            )

    def check_absent(self, texts: list[str], setup: Setup) -> None:
        """Raise `ModelError` if texts that were requested without the mark show it."""
        if (pvalue := self._pvalue(texts, setup)) < _SURELY_MARKED:
            _endpoint(setup.model).discard_outputs()
            raise ModelError(
                f"{setup.model.name} marks its text (p = {pvalue:.0e}) even when a request says "
                "watermarking: false, so there is no baseline. Use a url at which that field is honoured."
            )

    def _pvalue(self, texts: list[str], setup: Setup) -> float:
        """Of all the texts as one, in which a context that they share counts once."""
        joined = [token for ids in setup.tokenizer.encode(texts) for token in ids]
        return self._keyed().detect([joined], test="ars")[0].pvalue

    def _keyed(self) -> Self:
        if not (key := os.environ.get(KEY_VARIABLE)):
            raise ConfigError(f"`served` reads the server's watermark. Set {KEY_VARIABLE} to its key.")
        return self.with_key(key)


def served_part(stack: Stack) -> Served | None:
    return next((part for part in stack.parts if isinstance(part, Served)), None)


def _endpoint(model: Model) -> Endpoint:
    if not isinstance(model, Endpoint):
        raise ConfigError(f"`served` needs a model with a url, and {model.name} has none.")
    return model
