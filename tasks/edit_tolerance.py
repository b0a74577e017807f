"""Edit tolerance, by the protocol of Li et al. (arXiv:2411.13868)."""

from collections.abc import Sequence

from inkshield.core import Axis, Context, Curve, Generation, Item, Metric, task
from inkshield.tasks.support.detecting import DetectingTask, Observed, detect_each, originals, where
from inkshield.tasks.support.marked_text import profiles
from inkshield.watermarks import Original
from inkshield.watermarks.detector import ChosenTest
from inkshield.watermarks.edits.model_free import Deletion, Insertion, Substitution, TokenEdit

# With each edit, the part of max_new_tokens that the detector sees: 200, 200 and 100 of the paper's 400.
_EDITS: dict[str, tuple[TokenEdit, float]] = {
    "substitution": (Substitution(), 0.5),
    "insertion": (Insertion(), 0.5),
    "deletion": (Deletion(), 0.25),
}


@task("edit_tolerance", version=1)
class EditTolerance(DetectingTask):
    """What share of a marked text can be edited at random before the mark is lost?"""

    metrics = tuple(
        Metric(f"tolerance_{name}", True, f"the share of tokens that {name} may touch") for name in _EDITS
    )
    curves = (
        Curve(
            "tolerance",
            "Edit tolerance",
            Axis("edit", "Edit", "names"),
            Axis("value", "Tolerance", "zero"),
            "The share of a text that can be edited before its mark is lost.",
            by="test",
            compare="both",
        ),
    )
    # The likelihood test reads every text again at each step of the bisection.
    profiles = profiles({"tests": ("trgof", "ars", "log", "indicator", "opt")}, {})

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Observed]:
        self.note_mixture(items, context)
        texts = originals(items, [made[0].text for made in generations], context)
        tests = self.usable_tests(context, self.temperature)
        shares = {
            (test.label, name): self._tolerances(texts, *_EDITS[name], test, context)
            for test in tests
            for name in _EDITS
        }
        return [
            Observed(
                {f"tolerance_{name}": shares[tests[0].label, name][index] for name in _EDITS},
                points={
                    where("tolerance", test=t, edit=name): each[index] for (t, name), each in shares.items()
                },
            )
            for index in range(len(items))
        ]

    def _tolerances(
        self, texts: Sequence[Original], edit: TokenEdit, seen: float, test: ChosenTest, context: Context
    ) -> list[float]:
        """Bisect all texts together. One that is not detected unedited counts 0."""
        vocabulary, scored = context.tokenizer.ordinary_ids, int(self.max_new_tokens * seen)
        survives, fails = [-1] * len(texts), [len(text.token_ids) + 1 for text in texts]
        while counts := {
            index: 0 if low < 0 else (low + high) // 2
            for index, (low, high) in enumerate(zip(survives, fails, strict=True))
            if high - low > 1
        }:
            edited = {i: edit.at_count(texts[i], count, vocabulary)[:scored] for i, count in counts.items()}
            for index, outcome in detect_each(texts, edited, self.alpha, test).items():
                (survives if outcome.detected else fails)[index] = counts[index]
        return [
            max(most, 0) / max(len(text.token_ids), 1) for most, text in zip(survives, texts, strict=True)
        ]
