"""What the tasks that detect a mark have in common: their tests, each item's key, and curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from inkshield.core import Context, Detection, Findings, Item, Point, Score, Scored, Stack, defense
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.fingerprints import digest
from inkshield.engine import LocalModel, local
from inkshield.stats import mean_interval, means_by
from inkshield.tasks.support.marked_text import MarkedTextTask
from inkshield.watermarks import Original
from inkshield.watermarks.detector import ChosenTest, Detector

Where = tuple[str, tuple[tuple[str, str | float], ...]]
"""A curve's name and a point's coordinates."""


def where(curve: str, **at: str | float) -> Where:
    return curve, tuple(at.items())


@dataclass(frozen=True)
class Observed(Score):
    """A score with the item's own value at points of the curves. The report gets only their means."""

    points: Mapping[Where, float] = field(default_factory=dict)


def mean_curves(observed: Sequence[tuple[str, Mapping[Where, float]]]) -> dict[str, list[Point]]:
    """The mean at each point over (item id, values). An item seen under several seeds counts once."""
    samples: dict[Where, list[tuple[str, float]]] = defaultdict(list)
    for item, points in observed:
        for point, value in points.items():
            samples[point].append((item, value))
    found = defaultdict(list)
    for (curve, at), seen in samples.items():
        values = list(means_by(seen).values())
        found[curve].append(Point(dict(at), *mean_interval(values, (0.0, 1.0)), len(values)))
    return dict(found)


def originals(
    items: Sequence[Item], texts: Sequence[str], context: Context, hosts: Sequence[list[int]] = ()
) -> list[Original]:
    """Each text as a detector meets it: tokenised afresh. `hosts` stand in for missing human text."""
    detectors = [Detector(stack, context.cache) for stack in context.keys]
    rests = context.tokenizer.encode([item.data.get("rest", "") for item in items])
    found = []
    for item, text, ids, rest in zip(items, texts, context.tokenizer.encode(texts), rests, strict=True):
        seed = int(digest("edits", context.seed, item.id), 16)
        human = rest or (hosts[seed % len(hosts)] if hosts else [])
        found.append(Original(item, text, ids, seed, detectors[context.key_of(item)], human))
    return found


def detect_each(
    sources: Sequence[Original], texts: Mapping[int, list[int]], alpha: float, test: ChosenTest
) -> dict[int, Detection]:
    """Test each text under the key of the original with its index."""
    by_key = defaultdict(list)
    for index in texts:
        by_key[sources[index].detector].append(index)
    batches = {detector: [texts[index] for index in indices] for detector, indices in by_key.items()}
    return {
        index: outcome
        for detector, outcomes in Detector.detect_together(batches, alpha, test).items()
        for index, outcome in zip(by_key[detector], outcomes, strict=True)
    }


@dataclass(kw_only=True, eq=False)
class DetectingTask(MarkedTextTask):
    tests: tuple[str, ...] | None = None
    """Such as "ars" or "trgof s=1 rule=drop"; by default all that the watermark has.

    The metrics use the first that the watermark offers, or its own default if it offers none of them.
    """
    likelihood_model: str | None = None
    """The model that the likelihood test reads with, if not the one under test. It needs its tokenizer."""

    def validate(self) -> None:
        super().validate()
        known = {name for each in defense.all().values() for name in getattr(each.factory, "tests", ())}
        for label in self.tests or ():
            if (name := ChosenTest.parse(label).name) not in known:
                raise ConfigError(unknown("test", name, known))

    def check(self, defense: Stack) -> None:
        for test in self._offered(Detector(defense)):
            if test.options and not test.needs_model:  # a wrong option should cost no generation
                Detector(defense.with_key(0)).detect([[]], self.alpha, test)
        super().check(defense)

    def _offered(self, detector: Detector) -> list[ChosenTest]:
        asked = map(ChosenTest.parse, dict.fromkeys(detector.tests if self.tests is None else self.tests))
        offered = [test for test in asked if test.name in detector.tests]
        return offered or [detector.default_test]

    def usable_tests(self, context: Context, temperature: float) -> list[ChosenTest]:
        """The tests to run on text that was sampled at `temperature`."""
        detector = Detector(context.keys[0])
        tests = self._offered(detector)
        if not any(test.needs_model for test in tests):
            return tests
        model = local(context.model_named(self.likelihood_model)) if self.likelihood_model else context.model
        if not isinstance(model, LocalModel):
            context.note("The likelihood test was left out: it needs weights. Set likelihood_model.")
            return [test for test in tests if not test.needs_model] or [detector.default_test]
        if self.likelihood_model and (
            model.tokenizer.vocabulary_fingerprint != context.tokenizer.vocabulary_fingerprint
        ):
            raise ConfigError(f"likelihood_model {model.name!r} needs the tokenizer of {context.model.name}.")
        return [test.reading_with(model, temperature) if test.needs_model else test for test in tests]

    def summarise(self, scored: Sequence[Scored], context: Context) -> Findings:
        observed = [(each.item.id, each.score.points) for each in scored if isinstance(each.score, Observed)]
        return Findings(
            mean_curves(observed), {"test": self.usable_tests(context, self.temperature)[0].label}
        )
