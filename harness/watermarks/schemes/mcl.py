"""The Markov Chain-Lock watermark (Li and Kim, 2026)."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from annotated_types import Interval, MultipleOf
from numpy.typing import NDArray

from inkshield.core import Step, defense
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.keys import key_number
from inkshield.watermarks.grams import as_ids, first_rows
from inkshield.watermarks.schemes.base import MOST_MARKS_AT_ONCE, Watermark
from inkshield.watermarks.tests.base import Integers, Texts
from inkshield.watermarks.tests.evidence import Evidence

if TYPE_CHECKING:
    import torch

PAPER_THRESHOLD = 0.5
"""The paper flags a raw score above this, which fixes no error rate."""

_STEPS = {"clockwork": (1,), "soft_cycle": (1, 2)}

Flags = NDArray[np.bool_]


@defense("mcl", version=1)
@dataclass(eq=False, repr=False)
class MCL(Watermark):
    """Splits the vocabulary into keyed states, and allows only the states that may follow the last token."""

    tests = ("binomial",)

    key: int | str | None = None
    states: Annotated[int, Interval(ge=2, le=128)] = 7
    topology: str | list[list[int]] = "soft_cycle"
    """Or "clockwork", or a table that lists each state's successors."""
    overlap: Annotated[float, Interval(ge=0, lt=1), MultipleOf(0.01)] = 0.0
    """The chance, in whole percent, that a token also belongs to each other state."""

    def __post_init__(self) -> None:
        if self.chance_rate >= 1:
            raise ConfigError(
                f"With {self.states} states this topology lets any token follow, so the mark cannot be "
                "detected. Use more states or fewer successors."
            )

    @functools.cached_property
    def allowed(self) -> Flags:
        """Whether the column's state may follow the row's."""
        every = range(self.states)
        if not isinstance(self.topology, str):
            table = self.topology
        elif self.topology in _STEPS:
            table = [[(state + step) % self.states for step in _STEPS[self.topology]] for state in every]
        else:
            raise ConfigError(unknown("topology", self.topology, _STEPS) + " Or give a table of successors.")
        if len(table) != self.states or not all(row and set(row) <= set(every) for row in table):
            raise ConfigError(
                f"With states = {self.states}, a topology table needs {self.states} lists, each with at "
                f"least one successor from 0 to {self.states - 1}."
            )
        return np.array([[state in row for state in every] for row in table])

    @property
    def chance_rate(self) -> float:
        """How often an unmarked token is allowed, after the state that has the most successors."""
        most = int(self.allowed.sum(axis=1).max())
        return 1 - (1 - most / self.states) * (1 - self.overlap) ** most

    def partition(self, tokens: Iterable[int]) -> tuple[Integers, Flags]:
        """Each token's primary state, and a row saying which states it belongs to."""
        key_number(self.secret)  # refuses what is not a key
        names = [f"{self.secret}-{token}" for token in tokens]
        primary = np.array([_hash(name) % self.states for name in names], np.int64)
        members: Flags = primary[:, None] == np.arange(self.states)
        if percent := round(self.overlap * 100):
            for state in range(self.states):
                members[:, state] |= np.array([_hash(f"{n}-{state}") % 100 < percent for n in names], bool)
        return primary, members

    def edit_logits(self, step: Step) -> torch.Tensor:
        primary, banned = _tables(self, step.logits.shape[-1], tuple(step.stop_ids), step.logits.device)
        return step.logits.masked_fill(banned[[primary[row.last(1)[0]] for row in step.rows]], -math.inf)

    def evidence(self, token_ids: Sequence[int]) -> Evidence:
        return self.evidence_in([token_ids])[0]

    def evidence_in(self, texts: Texts) -> list[Evidence]:
        """Whether each step is allowed, and the paper's raw score. A token that texts share is hashed once.

        A step is evidence only if its token is new to the text. That token's states have then played no
        part so far, so over keys it is allowed at the chance rate whatever came before.
        """
        arrays = [as_ids(text) for text in texts]
        tokens = np.unique(np.concatenate([np.empty(0, np.int64), *arrays]))
        primary, members = self.partition(tokens.tolist())
        rate, read = self.chance_rate, []
        for ids in arrays:
            rows, new = np.searchsorted(tokens, ids), first_rows(ids.reshape(-1, 1), 1)[1:]
            states = primary[rows]
            valid = np.asarray((self.allowed[states[new - 1]] & members[rows[new]]).any(axis=1), np.float64)
            score = float(self.allowed[states[:-1], states[1:]].mean()) if len(ids) > 1 else 0.0
            read.append(Evidence(new, valid, np.ones_like(new), rate, score))
        return read


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


@functools.lru_cache(maxsize=MOST_MARKS_AT_ONCE)
def _tables(
    mark: MCL, width: int, stop_ids: tuple[int, ...], device: torch.device
) -> tuple[bytes, torch.Tensor]:
    """Each token's state, and the tokens that each state bans. A text may end after any state."""
    import torch

    primary, members = mark.partition(range(width))
    open_to = mark.allowed @ members.T
    open_to[:, list(stop_ids)] = True
    return bytes(primary.tolist()), torch.from_numpy(~open_to).to(device)
