"""Runs cells."""

import contextlib
import time
from collections.abc import Iterable

from inkshield.core.cache import Cache
from inkshield.core.errors import InkshieldError, NotApplicableError
from inkshield.engine.pipeline import Order, generate
from inkshield.reports.schema import CellResult
from inkshield.running.plan import Cell, Plan
from inkshield.running.results import cell_result
from inkshield.running.trial import Trial
from inkshield.running.workshop import Workshop


class Run:
    """Each cell is run at most once. A cell that fails takes no other with it."""

    def __init__(self, plan: Plan, cache: Cache) -> None:
        self.plan = plan
        self.workshop = Workshop(plan, cache)
        self.errors: dict[Cell, Exception] = {}
        self._results: dict[Cell, CellResult] = {}
        self._expected: list[Cell] = []

    def expect(self, cells: Iterable[Cell]) -> None:
        """Say which cells will be asked for, so that those of one model can fill batches together."""
        self._expected = list(cells)

    def result(self, cell: Cell) -> CellResult:
        if cell not in self._results:
            began = time.perf_counter()
            try:
                result = self._measure(cell)
            except NotApplicableError as error:
                result = not_applicable(cell, str(error))
            except Exception as error:
                self.errors[cell] = error
                reason = (
                    str(error) if isinstance(error, InkshieldError) else f"{type(error).__name__}: {error}"
                )
                result = CellResult(**cell._asdict(), status="failed", reason=reason)
            result.seconds = time.perf_counter() - began
            self._results[cell] = result
        return self._results[cell]

    def trials(self, cell: Cell) -> list[Trial]:
        seeds = self.plan.config.all_seeds
        return self.workshop.once(cell, lambda: [Trial(self.workshop, cell, seed) for seed in seeds])

    def _measure(self, cell: Cell) -> CellResult:
        if reason := self.plan.objection(cell):
            raise NotApplicableError(reason)
        self.workshop.release_all_but(cell.model)
        self._generate_ahead(cell.model)
        judge, trials = self.workshop.judge, self.trials(cell)
        before = judge.usage()
        result = cell_result(trials, [scored for trial in trials for scored in trial.run()])
        if any(trial.used_judge for trial in trials):
            spent = {name: total - before[name] for name, total in judge.usage().items()}
            result.judge = judge.describe() | {"usage": spent}
        return result

    def _generate_ahead(self, model: str) -> None:
        """Fill the cache for the model's expected cells. A fault shows again in the cell that has it."""
        cells = [cell for cell in self._expected if cell.model == model]
        self._expected = [cell for cell in self._expected if cell.model != model]
        if len(cells) < 2:
            return
        orders: list[Order] = []
        for cell in cells:
            with contextlib.suppress(Exception):
                orders += [order for trial in self.trials(cell) for order in trial.orders()]
        with contextlib.suppress(Exception):
            generate(self.workshop.model(model), orders)


def not_applicable(cell: Cell, reason: str) -> CellResult:
    return CellResult(**cell._asdict(), status="not_applicable", reason=reason)
