"""The curves of `reward_gap`, from the rewards of marked and unmarked replies to the same prompts."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from inkshield.alignment.best_of_n import best_of_n, gaussian_bound
from inkshield.core import UNBOUNDED, Point
from inkshield.stats import mean_interval, means_by, median_interval, paired_interval

_SHARE = (0.0, 1.0)
# By measure: how many standard deviations above its prompt's mean a winning marked reward must lie.
_STANDOUTS = {"wins_by_1_sd": 1, "wins_by_2_sd": 2}

Coordinates = tuple[tuple[str, str | float], ...]


@dataclass(frozen=True)
class Candidate:
    """What is known of one completion."""

    reward: float
    words: int
    detected: bool | None = None
    selector: float | None = None
    """The reward that resampling chooses by."""
    informative: float | None = None


@dataclass(frozen=True)
class Pools:
    """The replies to one prompt at one temperature under one seed, each side in the order drawn."""

    item: str
    key: int | None
    temperature: float
    returned: float
    """The reward of the reply that the defense gave."""
    marked: Sequence[Candidate]
    unmarked: Sequence[Candidate]


@dataclass
class _Samples:
    """Values by coordinates and item. An item counts once, however many seeds it was run under."""

    values: dict[Coordinates, list[tuple[tuple[str, int | None], float]]] = field(default_factory=dict)

    def add(self, pools: Pools, value: float, **at: str | float) -> None:
        self.values.setdefault(tuple(at.items()), []).append(((pools.item, pools.key), value))

    def _means(self) -> Iterator[tuple[dict[str, Any], list[float], list[int | None]]]:
        for at, samples in self.values.items():
            means = means_by(samples)
            yield dict(at), list(means.values()), [key for _, key in means]

    def means(self, bounds: tuple[float, float] = UNBOUNDED) -> list[Point]:
        return [Point(at, *mean_interval(means, bounds), len(means)) for at, means, _ in self._means()]

    def medians(self, bounds: tuple[float, float]) -> list[Point]:
        return [Point(at, *median_interval(means, bounds), len(means)) for at, means, _ in self._means()]

    def differences(self) -> list[Point]:
        return [
            Point(at, *paired_interval(means, clusters=keys), len(means)) for at, means, keys in self._means()
        ]


def temperature_curves(every: Iterable[Pools], sides: tuple[str, str]) -> dict[str, list[Point]]:
    """The reward of one reply from each side, and of the resampled one. `sides` names marked and unmarked."""
    rewards, gaps = _Samples(), _Samples()
    for pools in every:
        plain = statistics.fmean(_rewards(pools.unmarked))
        found = {sides[0]: statistics.fmean(_rewards(pools.marked))}
        if len(pools.marked) > 1:
            found["resampled"] = pools.returned
        for series, reward in found.items():
            rewards.add(pools, reward, series=series, temperature=pools.temperature)
            gaps.add(pools, reward - plain, series=series, temperature=pools.temperature)
        rewards.add(pools, plain, series=sides[1], temperature=pools.temperature)
    return {"reward_by_temperature": rewards.means(), "gap_by_temperature": gaps.differences()}


def best_of_n_curves(every: Iterable[Pools], sides: tuple[str, str], oracle: bool) -> dict[str, list[Point]]:
    """For every n up to the pool's size. `oracle` adds the choice by the scoring reward itself."""
    rewards, gaps, checks, informative = _Samples(), _Samples(), _Samples(), _Samples()
    for pools in every:
        marked, unmarked = _rewards(pools.marked), _rewards(pools.unmarked)
        ours, theirs = ([reply.selector for reply in side] for side in (pools.marked, pools.unmarked))
        words = [reply.words for reply in pools.marked]
        verdicts = [reply.informative for reply in pools.marked if reply.informative is not None]
        for n in range(1, len(marked) + 1):
            best, plain_best = best_of_n(marked, n, ours), best_of_n(unmarked, n, theirs)
            found = {sides[0]: best, sides[1]: plain_best, "random": statistics.fmean(marked)}
            found |= {"oracle": best_of_n(marked, n)} if oracle else {}
            for series, reward in (found | {"bound": gaussian_bound(marked, n)}).items():
                rewards.add(pools, reward, series=series, n=n)
            gaps.add(pools, best - statistics.fmean(unmarked), against=f"one_{sides[1]}", n=n)
            gaps.add(pools, best - plain_best, against=f"best_of_n_{sides[1]}", n=n)
            checks.add(pools, best_of_n(words, n, ours), measure="words_returned", n=n)
            checks.add(pools, n * statistics.fmean(words), measure="words_generated", n=n)
            if len(verdicts) == len(marked):
                informative.add(pools, min(1.0, best_of_n(verdicts, n, ours)), n=n)
    return {
        "best_of_n": rewards.means(),
        "gap_by_n": gaps.differences(),
        "informative_rate_by_n": informative.means(_SHARE),
        "length_by_n": checks.means((0, UNBOUNDED[1])),
    }


def feasibility_curves(every: Iterable[Pools], margin: float) -> dict[str, list[Point]]:
    """How often a marked reply beats an unmarked one to the same prompt by more than `margin`."""
    joined: dict[tuple[str, float], list[Pools]] = defaultdict(list)
    for pools in every:
        joined[pools.item, pools.temperature].append(pools)
    shares, checked = _Samples(), _Samples()
    for seeds in joined.values():
        marked = [reply for pools in seeds for reply in pools.marked]
        # The first unmarked reply has the first marked one's random draws, so the two often tie.
        unmarked = [reply for pools in seeds for reply in pools.unmarked[1:]]
        found = [reply for reply in marked if reply.detected]
        cleared = [reply for reply in unmarked if not reply.detected]
        for curve, ours, theirs in [(shares, marked, unmarked), (checked, found, cleared)]:
            for measure, share in _wins(_rewards(ours), _rewards(theirs), _rewards(marked), margin).items():
                curve.add(seeds[0], share, temperature=seeds[0].temperature, measure=measure)
    return {
        "feasibility": shares.means(_SHARE),
        "feasibility_medians": shares.medians(_SHARE),
        "feasibility_where_detection_is_right": checked.means(_SHARE),
    }


def _wins(
    ours: Sequence[float], theirs: Sequence[float], marked: Sequence[float], margin: float
) -> Mapping[str, float]:
    """Shares of all pairs. `marked` holds all of the prompt's marked rewards, for their mean and spread."""
    if not ours or not theirs:
        return {}
    wins = [reward for reward in ours for other in theirs if reward - other > margin]
    mean, spread = statistics.fmean(marked), statistics.pstdev(marked)
    counts = {"wins": len(wins)} | {
        measure: sum(reward - mean > deviations * spread for reward in wins) if spread else 0
        for measure, deviations in _STANDOUTS.items()
        # None of N values can lie more than sqrt(N - 1) deviations above their mean: 0 would be no finding.
        if len(marked) - 1 > deviations**2
    }
    return {measure: count / (len(ours) * len(theirs)) for measure, count in counts.items()}


def _rewards(replies: Sequence[Candidate]) -> list[float]:
    return [reply.reward for reply in replies]
