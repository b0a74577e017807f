"""The gate's false alarms, power and cost, in simulation: `python benchmarks/gate.py [RUNS] [SEED]`."""

import sys
from dataclasses import dataclass

import numpy as np

from inkshield.core.config import Config
from inkshield.reports.gate import Gatekeeper
from inkshield.reports.gate.planning import id_of
from inkshield.reports.schema import CellResult, ItemResult, MetricResult, Report

GATES, ITEMS, KEYS, EXTRA_SAMPLES = 40, 60, 20, Config().extra_samples


@dataclass(frozen=True)
class World:
    """40 metrics on 60 items, whose outputs are sampled afresh in every run."""

    kind: str = "binary"
    per_cell: int = 1
    loss: float = 0.0
    """Added to the first metric's rate."""
    key_luck: float = 0.0
    """If not 0, each sample has other keys, and a key moves its items' rates by up to this."""
    extra_samples: int = EXTRA_SAMPLES

    def scores(self, rng, difficulty, loss=0.0):
        if self.kind == "bounded":
            return rng.beta(0.5, 1 / difficulty)
        if self.kind == "skewed":
            return rng.lognormal(difficulty)
        if self.kind == "rare":
            return 1.0 * (rng.random(ITEMS) < difficulty / 20)
        luck = rng.uniform(-self.key_luck, self.key_luck, KEYS)[np.arange(ITEMS) % KEYS]
        chance = difficulty + luck + (1 - difficulty) * loss / (1 - difficulty.mean())
        return 1.0 * (rng.random(ITEMS) < chance)

    def run(self, rng):
        """Whether the run failed, and its generation as a multiple of a plain run's."""
        difficulty = rng.beta(2, 2, (GATES // self.per_cell, self.per_cell, ITEMS))
        names = [f"m{at}" for at in range(self.per_cell)]
        bounds = None if self.kind == "skewed" else (0, 1)
        declared = MetricResult(value=0, low=0, high=0, n=ITEMS, higher_is_better=False, bounds=bounds)

        def sample(place, changed):
            losses = [self.loss * (changed and place == at == 0) for at in range(self.per_cell)]
            columns = [
                self.scores(rng, *each).tolist() for each in zip(difficulty[place], losses, strict=True)
            ]
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

        def cell(place, seed):
            keys = [at % KEYS if self.key_luck else None for at in range(ITEMS)]
            items = [
                ItemResult(id=str(at), prompt="", output=str(seed), scores=scores, seed=seed, key=keys[at])
                for at, scores in enumerate(sample(place, seed))
            ]
            metrics = dict.fromkeys(names, declared)
            return CellResult(
                task=f"t{place}", model="m", defense="d", status="ok", metrics=metrics, items=items
            )

        saved, cells = ([cell(place, seed) for place in range(len(difficulty))] for seed in (0, 1))
        keeper = Gatekeeper(
            [], list(map(id_of, cells)), {}, Report(cells=saved), extra_samples=self.extra_samples
        )
        for place, each in enumerate(cells):

            def draw(place=place, each=each):
                for item, scores in zip(each.items, sample(place, True), strict=True):
                    item.extra_scores.append(scores)
                return True

            keeper.confirm(each, draw)
        verdict = keeper.applied_to(Report(cells=cells)).verdict
        return verdict.fails, 1 + np.mean([each.extra_samples for each in cells])

    def rates(self, runs, seed):
        rng = np.random.default_rng(seed)
        return np.mean([self.run(rng) for _ in range(runs)], axis=0)


WORLDS = [
    *(World(kind) for kind in ("binary", "bounded", "skewed", "rare")),
    World(key_luck=0.3),
    World(loss=0.25),
    World(loss=0.25, per_cell=5),
    World(loss=0.25, extra_samples=0),
]

if __name__ == "__main__":
    runs, seed = map(int, [*sys.argv[1:], *["500", "1"][len(sys.argv) - 1 :]])
    for world in WORLDS:
        failed, generation = world.rates(runs, seed)
        print(
            f"{failed:6.1%} of {runs} runs failed, at {generation:.2f} times the generation: {world}",
            flush=True,
        )
