"""Runs cells."""

import contextlib
import time
from collections.abc import Iterable, Sequence

from inkshield.core.cache import Cache
from inkshield.core.errors import InkshieldError, JudgeError, NotApplicableError
from inkshield.core.task import Scored
from inkshield.engine.pipeline import Order, generate
from inkshield.reports.schema import CellResult
from inkshield.running.backends import RESUME, end_run, server_side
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
                if isinstance(error, JudgeError):
                    reason = f"{reason} {RESUME}"
                result = CellResult(**cell._asdict(), status="failed", reason=reason)
            result.seconds = time.perf_counter() - began
            self._results[cell] = result
        return self._results[cell]

    def trials(self, cell: Cell) -> list[Trial]:
        seeds = self.plan.config.all_seeds
        return self.workshop.once(
            ("trials", cell), lambda: [Trial(self.workshop, cell, seed) for seed in seeds]
        )

    def finish(self, results: Iterable[CellResult]) -> None:
        """End the run on each model, unless its server or the judge broke it off."""
        ran = {(result.model, RESUME in (result.reason or "")) for result in results}
        for name in {name for name, _ in ran if (name, True) not in ran}:
            self.end(name)

    def end(self, model: str) -> None:
        """A served model with no revision is asked afresh next time."""
        settings = self.plan.model(model)
        if settings.source in ("url", "backend") and not settings.revision:
            end_run(settings, self.workshop.cache)

    def measure(self, trials: Sequence[Trial]) -> CellResult:
        """The result of one cell, from its trial under each seed."""
        judge = self.workshop.judge
        before = judge.usage()
        scored = [each for trial in trials for each in trial.run()]
        self._check_undefended(trials[0], scored)
        result = cell_result(trials, scored)
        if any(trial.used_judge for trial in trials):
            spent = {name: total - before[name] for name, total in judge.usage().items()}
            result.judge = judge.describe() | {"usage": spent}
        return result

    def _measure(self, cell: Cell) -> CellResult:
        if reason := self.plan.objection(cell):
            raise NotApplicableError(reason)
        self.workshop.release_all_but(cell.model)
        self._generate_ahead(cell.model)
        return self.measure(self.trials(cell))

    def _check_undefended(self, trial: Trial, scored: Sequence[Scored]) -> None:
        """A server that applies its defense unasked would make that defense seem to cost nothing."""
        if self.plan.model(trial.cell.model).source != "url" or server_side(trial.keys[0]):
            return
        texts = [made.text for each in scored for made in each.generations]
        for model, defense in self.plan.pairs:
            if model == trial.cell.model and (part := server_side(self.plan.recipe(defense).build())):
                with contextlib.suppress(NotApplicableError):  # then the defense's own cells are not run
                    part.check_absent(texts, trial)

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
