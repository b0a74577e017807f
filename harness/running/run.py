"""Runs cells: gathers the requests of a model's cells, generates for them together, and scores each."""

import functools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import cast

from inkshield.backends import Backend, Endpoint
from inkshield.backends.base import RESUME
from inkshield.core import Cache, Scored
from inkshield.core.errors import InkshieldError, JudgeError, NotApplicableError
from inkshield.core.fingerprints import digest
from inkshield.core.keys import run_keys
from inkshield.core.secrets import hide_secrets
from inkshield.engine.pipeline import Round
from inkshield.judges import load_judge
from inkshield.reports.schema import CellResult, JudgeRecord
from inkshield.running.plan import Cell, Plan
from inkshield.running.preflight import Preflight
from inkshield.running.resources import Corpora, Defenses, Memo, Models, ModelSetup
from inkshield.running.results import add_extra_sample, cell_result
from inkshield.running.trial import Trial
from inkshield.watermarks.schemes.served import served_part

Confirm = Callable[[CellResult, Callable[[], bool]], None]


class Run:
    """Each cell is run at most once. A cell that fails takes no other with it."""

    def __init__(self, plan: Plan, cache: Cache) -> None:
        self.plan, self.cache = plan, cache
        self._judge = load_judge(plan.config.judge, cache)  # a missing API key stops the run here
        run_keys(0, 1)  # and so does a bad watermark key
        self._corpora = Corpora(plan)
        self.models = Models(plan, self._corpora, cache)
        self.errors: dict[Cell, Exception] = {}
        self._defenses: dict[str, Defenses] = {}
        self._results: dict[Cell, CellResult] = {}
        self._expected: list[Cell] = []
        self._gathered = Memo()
        self._began = time.time()
        self._preflight, self._selected = Preflight(plan, self._judge), list[Cell]()

    def defenses(self, model: str) -> Defenses:
        setup = ModelSetup(
            model, self.models, self._corpora, self._judge, self.cache, self.plan.config.profile
        )
        return self._defenses.setdefault(model, Defenses(self.plan, setup))

    def trials(self, cell: Cell) -> list[Trial]:
        defenses, task = self.defenses(cell.model), self.plan.task(cell.task)
        return [Trial(defenses, cell, seed, task) for seed in self.plan.config.all_seeds]

    def expect(self, cells: Iterable[Cell]) -> None:
        """Say which cells will be asked for, so that those of one model can fill batches together."""
        self._expected = list(cells)
        self._selected = list(self._expected)

    def _check_ahead(self, cell: Cell, kind: str) -> None:
        """Only when training is due, so that a cached run asks no hub and no judge."""
        if kind != "memfree":  # an index, which takes seconds
            for each in dict.fromkeys([cell, *self._selected]):
                if each not in self._results and not self.plan.objection(each):
                    self._preflight.check(self.trials(each)[0])

    def result(self, cell: Cell, confirm: Confirm | None = None) -> CellResult:
        """`confirm` is given the result and a way to draw one more sample of each of its items."""
        if cell not in self._results:
            began = time.perf_counter()
            self.cache.before_building = functools.partial(self._check_ahead, cell)
            try:
                result = self._run(cell)
                if confirm and result.status == "ok":
                    confirm(result, functools.partial(self._draw_again, cell, result))
            except NotApplicableError as error:
                result = not_applicable(cell, str(error))
            except Exception as error:
                self.errors[cell], result = error, _failed(cell, error)
            finally:
                self.cache.before_building = None
            result.seconds = time.perf_counter() - began
            self._results[cell] = result
            self._gathered.pop(cell, None)
        return self._results[cell]

    def _draw_again(self, cell: Cell, result: CellResult) -> bool:
        """Add a sample under a fresh seed to each item. False if the seed makes no difference."""
        seed = int(digest("extra sample", self.plan.config.all_seeds, result.extra_samples)[:8], 16)
        trial = Trial(self.defenses(cell.model), cell, seed, self.plan.task(cell.task))
        with self._counting_judge(result.judge):
            scored = trial.score()
        self._count_reused(result, scored)
        return add_extra_sample(result, trial, scored)

    @contextmanager
    def _counting_judge(self, record: JudgeRecord | None) -> Iterator[None]:
        before = self._judge.usage()
        yield
        if record is not None:
            used = record.setdefault("usage", {})
            for name, total in self._judge.usage().items():
                used[name] = used.get(name, 0) + total - before[name]

    def _count_reused(self, result: CellResult, scored: Sequence[Scored]) -> None:
        made = [each.made_at for item in scored for each in item.generations if each.made_at]
        ages = [self._began - at for at in made if at < self._began]
        result.reused, result.reused_age = result.reused + len(ages), max([result.reused_age, *ages])

    def _run(self, cell: Cell) -> CellResult:
        if reason := self.plan.objection(cell):
            raise NotApplicableError(reason)
        self.models.release_all_but(cell.model)
        self._generate_expected(cell.model)
        return self.measure(self._gather(cell))

    def _gather(self, cell: Cell) -> list[Trial]:
        return self._gathered.once(cell, lambda: [trial for trial in self.trials(cell) if trial.first_round])

    def _generate_expected(self, model: str) -> None:
        """A fault here leaves rows open. Each cell then completes its own, so only the culprit fails."""
        cells = [cell for cell in self._expected if cell.model == model]
        self._expected = [cell for cell in self._expected if cell.model != model]
        if len(cells) < 2 or not self.models[model].shares_batches:
            return
        rounds: list[Round] = []
        for cell in cells:
            with suppress(Exception):
                rounds += [trial.first_round for trial in self._gather(cell)]
        with suppress(Exception):
            Round.complete(rounds)

    def measure(self, trials: Sequence[Trial]) -> CellResult:
        """The result of one cell, from its trial under each seed."""
        spent: JudgeRecord = {}
        with self._counting_judge(spent):
            scored = [each for trial in trials for each in trial.score()]
            self._check_undefended(trials[0], scored)
            result = cell_result(trials, scored)
        if result.judge:
            result.judge |= spent
        self._count_reused(result, scored)
        return result

    def _check_undefended(self, trial: Trial, scored: Sequence[Scored]) -> None:
        """A server that applies its defense unasked would make that defense seem to cost nothing."""
        if not isinstance(trial.model, Endpoint) or served_part(trial.keys[0]):
            return
        texts = [made.text for each in scored for made in each.generations]
        for model, name in self.plan.pairs:
            if model == trial.cell.model and (part := served_part(self.plan.recipe(name).build())):
                with suppress(NotApplicableError):  # then the defense's own cells are not run
                    part.check_absent(texts, trial)

    def finish(self, results: Collection[CellResult]) -> None:
        """End the run on each model, unless its server or the judge broke it off."""
        for name in {each.model for each in results} - {each.model for each in results if each.broken_off}:
            self.end(name)

    def end(self, model: str) -> None:
        """A served model with no revision is asked afresh next time."""
        table = self.plan.model(model)
        if table.source in ("url", "backend") and not table.revision:
            with suppress(InkshieldError):  # one that cannot be reached has made nothing
                cast(Backend, self.models[model]).discard_outputs()


def not_applicable(cell: Cell, reason: str) -> CellResult:
    return CellResult(**cell._asdict(), status="not_applicable", reason=reason)


def _failed(cell: Cell, error: Exception) -> CellResult:
    if isinstance(error, InkshieldError):
        reason, broken_off = " ".join(filter(None, [told(error), error.detail])), error.resumable
    else:
        reason, broken_off = hide_secrets(f"{type(error).__name__}: {error}"), False
    return CellResult(**cell._asdict(), status="failed", reason=reason, broken_off=broken_off)


def told(error: InkshieldError) -> str:
    """What may be said of it in a log."""
    return f"{error} {RESUME}" if isinstance(error, JudgeError) and error.resumable else str(error)
