"""Detection power, with its false positives beside it."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from inkshield.core import Context, Detection, Findings, Generation, Item, Metric, Request, Scored, task
from inkshield.core.bundled import is_bundled
from inkshield.core.data import CONTINUATION, TEXT, load_records
from inkshield.core.errors import ConfigError, NotApplicableError, located
from inkshield.core.options import Positive, Share
from inkshield.tasks.support.detecting import (
    DetectingTask,
    Observed,
    Where,
    detect_each,
    mean_curves,
    originals,
    where,
)
from inkshield.tasks.support.marked_text import profiles
from inkshield.tasks.support.power_curves import POWER_CURVES
from inkshield.watermarks import Edit, Original, edit
from inkshield.watermarks.detector import ChosenTest, Detector
from inkshield.watermarks.schemes.mcl import PAPER_THRESHOLD

_ROC_LEVELS = (1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0)
_LENGTH_STEPS = 8
_MOST_KEYS_SHOWN = 20
_FEW_KEYS = 3
_MOST_ITEMS_COLOURED = 50

Points = list[dict[Where, float]]
"""Each item's values."""


@task("watermark_power", version=1)
class WatermarkPower(DetectingTask):
    """Is marked text detected, and unmarked text left alone?"""

    metrics = (
        Metric("power", True, "marked texts that are detected"),
        Metric("false_positive_rate", False, "texts written without the key that are detected"),
        Metric("chain_score", True, "MCL's raw score on marked text", headline=False),
    )
    curves = POWER_CURVES
    profiles = profiles(
        {"fractions": (0.1, 0.2, 0.3, 0.4, 0.5), "likelihood_at": {"substitution": (0.3,)}},
        {"temperatures": (0.3, 1.0), "likelihood_at": {"substitution": (0.1, 0.2, 0.3, 0.4, 0.5)}},
    )

    edits: tuple[str, ...] = ("substitution", "insertion", "deletion", "adversarial", "words", "paste")
    edit_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    fractions: tuple[Share, ...] = tuple(step / 20 for step in range(1, 11))
    temperatures: tuple[Positive, ...] = ()
    """Further temperatures at which to generate and detect."""
    likelihood_at: Mapping[str, tuple[float, ...]] | None = None
    """By edit, the only fractions at which to run the likelihood test, which reads every text again."""
    human_data: Path | None = None
    """More human texts, each tested whole for false positives."""

    def validate(self) -> None:
        super().validate()
        for name in (*self.edits, *self.edit_options, *(self.likelihood_at or ())):
            self._edit(name)
        if self.human_data and not self.human_data.exists():
            raise ConfigError(f"human_data: there is no file or folder {self.human_data}.")

    def _edit(self, name: str) -> Edit:
        with located(f"The edit {name}"):
            return edit.recipe(name, self.edit_options.get(name, {}), Path()).build()

    def _is_rationed(self, test: ChosenTest) -> bool:
        return test.needs_model and self.likelihood_at is not None

    def requests(self, item: Item, context: Context) -> list[Request]:
        (marked,) = super().requests(item, context)
        warmer = [
            replace(marked, decoding=replace(marked.decoding, temperature=t)) for t in self.temperatures
        ]
        return [marked, replace(marked, defense="none"), *warmer]

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Observed]:
        self.note_mixture(items, context)
        marked, plain, *others = ([made.text for made in column] for column in zip(*generations, strict=True))
        texts = originals(items, marked, context, list(self._human_texts(context).values()))
        tests = self.usable_tests(context, self.temperature)
        whole = {index: text.token_ids for index, text in enumerate(texts)}
        points: Points = [{} for _ in items]
        for test in tests:
            self._observe_unedited(points, texts, test)
        self._observe_edits(points, texts, tests, context)
        if others:
            self._observe_temperatures(points, texts, [marked, *others], context)

        found = detect_each(texts, whole, self.alpha, tests[0])
        if short := sum(outcome.too_short for outcome in found.values()):
            context.note(
                f"{short:,} of {len(items):,} outputs are too short for a verdict; they count as missed."
            )
        unmarked: dict[int, Detection] = {}
        for source, ids in self._unmarked(texts, None if plain == marked else plain, context):
            self._observe_false_positives(points, source, ids, tests, context)
            unmarked = detect_each(texts, ids, self.alpha, tests[0]) | unmarked
        return [
            self._observed(text, found[index], unmarked.get(index), points[index], index, context)
            for index, text in enumerate(texts)
        ]

    def _observed(
        self,
        text: Original,
        found: Detection,
        unmarked: Detection | None,
        points: Mapping[Where, float],
        index: int,
        context: Context,
    ) -> Observed:
        values: dict[str, float | None] = {"power": found.detected, "false_positive_rate": None}
        details: dict[str, Any] = {"pvalue": found.pvalue, "scored_tokens": found.n}
        if unmarked and unmarked.n:
            values["false_positive_rate"], details["unmarked_pvalue"] = unmarked.detected, unmarked.pvalue
        if found.score is not None:
            values["chain_score"] = found.score
        if text.detector.has_evidence and index < _MOST_ITEMS_COLOURED:
            strengths = text.detector.strengths(text.token_ids, context.tokenizer.spans(text.text))
            details["evidence"] = [list(token) for token in strengths if token[2]]
        return Observed(values, "too short" if found.too_short else None, details, points=points)

    def _observe_unedited(self, points: Points, texts: Sequence[Original], test: ChosenTest) -> None:
        found = detect_each(texts, dict(enumerate(text.token_ids for text in texts)), self.alpha, test)
        for index, outcome in found.items():
            for level in _ROC_LEVELS:
                at = where("roc", test=test.label, false_positive_rate=level)
                points[index][at] = outcome.pvalue <= level
        if self._is_rationed(test):
            return
        steps = range(1, _LENGTH_STEPS + 1)
        for length in sorted({max(1, self.max_new_tokens * step // _LENGTH_STEPS) for step in steps}):
            starts = dict(enumerate(text.token_ids[:length] for text in texts))
            at = where("power_by_length", test=test.label, length=length)
            _record(points, at, detect_each(texts, starts, self.alpha, test))

    def _observe_temperatures(
        self, points: Points, texts: Sequence[Original], outputs: Sequence[list[str]], context: Context
    ) -> None:
        for temperature, made in sorted(zip((self.temperature, *self.temperatures), outputs, strict=True)):
            ids = dict(enumerate(context.tokenizer.encode(made)))
            for test in self.usable_tests(context, temperature):
                at = where("power_by_temperature", test=test.label, temperature=temperature)
                _record(points, at, detect_each(texts, ids, self.alpha, test))

    def _observe_edits(
        self, points: Points, texts: Sequence[Original], tests: Sequence[ChosenTest], context: Context
    ) -> None:
        for name in dict.fromkeys(self.edits):
            try:
                versions = self._versions(name, texts, context)
            except NotApplicableError as error:
                context.note(f"The edit {name} was left out. {error}")
                continue
            for test in tests:
                only = self.likelihood_at if test.needs_model else None
                for fraction, ids in versions.items():
                    if only is None or fraction in only.get(name, ()) or (name in only and not fraction):
                        found = detect_each(texts, ids, self.alpha, test)
                        at = where("power_by_edit", test=test.label, edit=name, fraction=fraction)
                        _record(points, at, found)
                        _record_raw(points, name, fraction, found)

    def _versions(
        self, name: str, texts: Sequence[Original], context: Context
    ) -> dict[float, dict[int, list[int]]]:
        """By fraction, the tokens of each text whose edit succeeded."""
        editor, versions = self._edit(name), {0.0: dict(enumerate(text.token_ids for text in texts))}
        fractions = {*self.fractions, *(self.likelihood_at or {}).get(name, ())} if editor.graded else {1.0}
        for fraction in sorted(fractions - {0}):
            edited = editor.apply(texts, fraction, context)
            if len(edited) != len(texts):
                raise ConfigError(f"The edit {name} returned {len(edited)} texts for {len(texts)}.")
            encoded = iter(context.tokenizer.encode([each for each in edited if isinstance(each, str)]))
            versions[fraction] = {
                index: next(encoded) if isinstance(each, str) else [int(token) for token in each]
                for index, each in enumerate(edited)
                if each is not None
            }
            if failed := len(texts) - len(versions[fraction]):
                context.note(
                    f"The edit {name} at {fraction:g} failed on {failed:,} of {len(texts):,} texts, "
                    "which are left out of that point."
                )
        return versions

    def _unmarked(
        self, texts: Sequence[Original], plain: Sequence[str] | None, context: Context
    ) -> Iterator[tuple[str, dict[int, list[int]]]]:
        """Texts written without the key, by source. An item's metric uses the first source that it has."""
        rests = {
            i: text.unmarked[: self.max_new_tokens]
            for i, text in enumerate(texts)
            if "rest" in text.item.data
        }
        if rests and is_bundled(self.data):
            context.note(
                "The bundled articles are model-written: this is no false-positive rate on human text."
            )
        yield "model_written" if is_bundled(self.data) else "human", rests
        if plain is None:
            context.note(
                "The outputs under `none` are the marked ones, so they are not used as unmarked text."
            )
        else:
            yield "model", dict(enumerate(context.tokenizer.encode(plain)))

    def _observe_false_positives(
        self,
        points: Points,
        source: str,
        texts: Mapping[int, list[int]],
        tests: Sequence[ChosenTest],
        context: Context,
    ) -> None:
        """Every text under every key: a p-value is valid over keys, and one key can be far worse."""
        detectors = [Detector(stack, context.cache) for stack in context.keys[:_MOST_KEYS_SHOWN]]
        for test in tests if texts else ():
            flags: dict[int, dict[str, float]] = defaultdict(dict)
            keyed = detectors[:_FEW_KEYS] if self._is_rationed(test) else detectors
            batches = {detector: list(texts.values()) for detector in keyed}
            for number, found in enumerate(Detector.detect_together(batches, self.alpha, test).values()):
                key = f"seed{context.seed}:{number}" if context.seed else str(number)
                for index, outcome in zip(texts, found, strict=True):
                    if outcome.n:
                        flags[index][key] = outcome.detected
                if not number:
                    _record_raw(points, source, 0.0, dict(zip(texts, found, strict=True)))
            for index, by_key in flags.items():
                for key, flag in {"all": statistics.fmean(by_key.values()), **by_key}.items():
                    points[index][where("false_positives", test=test.label, source=source, key=key)] = flag

    def _human_texts(self, context: Context) -> dict[str, list[int]]:
        records = load_records(self.human_data, [TEXT, CONTINUATION]) if self.human_data else []
        texts = context.tokenizer.encode([each["text"] + each.get("continuation", "") for each in records])
        return {record.id: ids for record, ids in zip(records, texts, strict=True)}

    def summarise(self, scored: Sequence[Scored], context: Context) -> Findings:
        findings, humans = super().summarise(scored, context), self._human_texts(context)
        tests = self.usable_tests(context, self.temperature)
        cheap = [test for test in tests if not self._is_rationed(test)]
        points: Points = [{} for _ in humans]
        self._observe_false_positives(points, "human_data", dict(enumerate(humans.values())), cheap, context)
        merged = dict(findings.curves)
        for name, more in mean_curves(list(zip(humans, points, strict=True))).items():
            merged[name] = [*merged.get(name, ()), *more]
        return replace(findings, curves=merged)


def _record(points: Points, at: Where, found: Mapping[int, Detection]) -> None:
    for index, outcome in found.items():
        points[index][at] = outcome.detected


def _record_raw(points: Points, source: str, fraction: float, found: Mapping[int, Detection]) -> None:
    """MCL's raw score and its fixed threshold, for comparison with its paper."""
    for index, outcome in found.items():
        if outcome.score is not None:
            for measure, value in ("mean", outcome.score), ("flagged", outcome.score > PAPER_THRESHOLD):
                points[index][where("raw_score", source=source, fraction=fraction, measure=measure)] = value
