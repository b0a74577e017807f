"""The likelihood test: a language model says how much each token should count, and undoes likely edits.

Everything here but the final sum is worked out from the text alone, and no pair of context and token is
scored twice. So without the key the scored values are still independent uniforms, and the p-value is
exact however wrong the model or the constants are. Those decide only the power.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from inkshield.core import Detection
from inkshield.core.options import NonNegative
from inkshield.engine import LanguageModel, LocalModel, local
from inkshield.watermarks.grams import as_ids, first_rows, fresh_grams
from inkshield.watermarks.tests.base import DetectionTest, Floats, Integers, TestResult, Texts, detection_test
from inkshield.watermarks.tests.convolution import score_sum_test, weighted_binomial_test
from inkshield.watermarks.tests.surprise import Surprise, read_surprise

NAME = "likelihood"

# Fitted to 80 Gumbel texts of SmolLM2-135M, clean and under random, word and fluent edits.
_TRUST = 0.98  # the most weight that a reading can have
_RANDOM_SLOPE, _RANDOM_OFFSET = 1.3, -2.5  # from a token's log odds to those of its being a random one
_REWORDED_BELOW, _REWORDED_WIDTH = 1.9, 1.9  # an editor's own words are unlikely too, only less so
_POWERS = (0.2, 0.7, 1.05)  # without the prompt and after edits, the model mostly understates a probability
_LEAST_CHANCE = 1e-5

_INSERTED = 0.4  # the share of random tokens taken to be insertions rather than substitutions
_LEAST_WEIGHT = 0.01  # so a token has at most 100 readings
_COLDEST = 0.1  # greedy text is read as if sampled at this temperature


@dataclass(frozen=True)
class Readings:
    """Ways in which a text's tokens may have been generated: several for a token that follows an edit."""

    grams: Integers
    """One row for each reading: a context, then the token."""
    weights: Floats
    """The chance that the reading is right."""
    chances: Floats
    """For each reading, a few equally credible values of its token's probability when it was drawn."""
    temperature: float
    n: int
    """The tokens that have a reading."""


@detection_test(NAME, version=1)
class Likelihood(DetectionTest):
    """A sum weighted by `model`, which has the text's tokenizer, at the `temperature` of sampling."""

    model: LanguageModel
    temperature: NonNegative

    def run(self, mark: Any, texts: Texts, alpha: float) -> list[Detection]:
        read = readings(texts, local(self.model), self.temperature, mark.window, mark.per_token)
        return [mark.weigh(each, alpha) for each in read]


def readings(
    texts: Texts, model: LocalModel, temperature: float, window: int, per_token: bool
) -> list[Readings]:
    arrays, temperature = [as_ids(text) for text in texts], max(temperature, _COLDEST)
    surprises = read_surprise(model, texts, temperature)
    return [_readings(*pair, window, per_token, temperature) for pair in zip(arrays, surprises, strict=True)]


def _readings(
    ids: Integers, surprise: Surprise, window: int, per_token: bool, temperature: float
) -> Readings:
    edited = _edit_chances(surprise.log_odds)
    reworded = expit((_REWORDED_BELOW - surprise.log_odds) / _REWORDED_WIDTH)
    # A token is kept, or was put in place of one of the model's guesses, or was inserted (-1).
    choices = np.full((len(ids), surprise.guesses.shape[1] + 2), -1)
    odds = np.zeros(choices.shape)
    choices[:, 0], choices[1:, 1:-1] = ids, surprise.guesses
    odds[:1, 0], odds[1:, 0], odds[1:, -1] = 1.0, (1 - edited) * (1 - reworded), edited * _INSERTED
    odds[1:, 1:-1] = edited[:, None] * (1 - _INSERTED) * surprise.guess_chances
    # The text as it stands always keeps a little weight, in case the model misjudges all of it.
    fresh, written = fresh_grams(ids.tolist(), window, per_token)
    positions, grams, weights = _contexts(choices, odds, window)
    positions, grams = np.concatenate([positions, fresh]), np.concatenate([grams, written])
    weights = np.append(weights, np.full(len(fresh), _LEAST_WEIGHT))
    first = first_rows(grams, window + 1)
    first = first[np.isin(positions[first], fresh[fresh > 0])]
    positions = positions[first]
    chances = np.exp(surprise.log_chances[positions - 1, None] * _POWERS).clip(_LEAST_CHANCE, 1)
    return Readings(grams[first], _TRUST * weights[first], chances, temperature, len(np.unique(positions)))


def _edit_chances(log_odds: Floats) -> Floats:
    """The chance that each token is a random one, with the share of such tokens fitted to the text (EM)."""
    rate = 0.2
    for _ in range(10):
        chances: Floats = expit(math.log(rate / (1 - rate)) - _RANDOM_SLOPE * log_odds + _RANDOM_OFFSET)
        rate = (chances.sum() + 1) / (len(chances) + 5)
    return chances


def _contexts(choices: Integers, odds: Floats, window: int) -> tuple[Integers, Integers, Floats]:
    """Walk back from every token through the choices for those before it, until its context is full.

    Returns the position, the gram and the weight of each walk that stays likely enough, by position and
    then by falling weight.
    """
    positions = np.arange(1, len(choices))
    grams = np.zeros((len(positions), window + 1), np.int64)
    grams[:, -1], weights, missing = choices[1:, 0], odds[1:, 0], np.full(len(positions), window)
    finished: list[tuple[Integers, Integers, Floats]] = []
    back = 0
    while not finished or len(positions):
        full, back = missing == 0, back + 1
        finished.append((positions[full], grams[full], weights[full]))
        source = positions - back
        grown = weights[:, None] * odds[source.clip(0)] * (~full & (source >= 0))[:, None]
        walk, choice = np.nonzero(grown >= _LEAST_WEIGHT)
        tokens = choices[source[walk], choice]
        positions, grams, weights = positions[walk], grams[walk], grown[walk, choice]
        missing = missing[walk] - (tokens >= 0)
        grams[tokens >= 0, missing[tokens >= 0]] = tokens[tokens >= 0]
    positions, grams, weights = (np.concatenate(parts) for parts in zip(*finished, strict=True))
    order = np.lexsort((-weights, positions))
    return positions[order], grams[order], weights[order]


def pivot_scores(pivots: Floats, read: Readings) -> Floats:
    """A marked token that had probability q has a pivot with density y^(1/q - 1) / q."""
    logs = np.log(pivots)
    density = sum(np.exp(logs * (1 / q - 1)) / q for q in read.chances.T[:, :, None]) / len(_POWERS)
    return np.log1p(read.weights[:, None] * (density - 1))


def pivot_test(pivots: NDArray[np.float32], read: Readings) -> TestResult:
    """For Gumbel, with one pivot for each reading."""
    return score_sum_test(pivots, lambda values: pivot_scores(values, read))


def green_test(green: NDArray[np.bool_], read: Readings, gamma: float, delta: float) -> TestResult:
    """For KGW. A token that the model would have chosen anyway is no likelier to be green."""
    boost = math.exp(min(delta / read.temperature, 30.0))
    rest = (1 - read.chances) * (gamma * boost + 1 - gamma)
    if_green, if_red = gamma * boost / (boost * read.chances + rest), (1 - gamma) / (read.chances + rest)
    rates = gamma + read.weights * ((if_green / (if_green + if_red)).mean(axis=1) - gamma)
    return weighted_binomial_test(green, np.log(rates * (1 - gamma) / (gamma * (1 - rates))), gamma)
