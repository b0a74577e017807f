"""Edit tolerance, by the protocol of Li et al. (arXiv:2411.13868)."""

from collections.abc import Sequence

import numpy as np

from inkshield.core.context import Context
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Generation
from inkshield.core.registry import task
from inkshield.core.task import Item, Metric, Score
from inkshield.tasks.marked_text import MarkedTextTask
from inkshield.watermarks.edits import KINDS, RandomEdits


@task("edit_tolerance")
class EditTolerance(MarkedTextTask):
    """What share of a marked text can be edited at random before the mark is lost?"""

    metrics = tuple(
        Metric(f"tolerance_{kind}", True, f"the share of tokens that {kind} may touch") for kind in KINDS
    )

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        vocabulary = np.array(context.tokenizer.ordinary_ids)
        texts = [
            RandomEdits(ids, vocabulary, np.random.default_rng(int(digest(context.seed, item.id), 16)))
            for item, ids in zip(
                items, context.tokenizer.encode([made[0].text for made in generations]), strict=True
            )
        ]
        most = {kind: self._most_edits(kind, items, texts, context) for kind in KINDS}
        return [
            Score({f"tolerance_{kind}": most[kind][index] / max(len(text), 1) for kind in KINDS})
            for index, text in enumerate(texts)
        ]

    def _most_edits(
        self, kind: str, items: Sequence[Item], texts: Sequence[RandomEdits], context: Context
    ) -> list[int]:
        """Bisect all texts together. One that is not detected unedited counts 0."""
        scored = self.max_new_tokens // (4 if kind == "deletion" else 2)
        survives, fails = [-1] * len(texts), [len(text) + 1 for text in texts]
        while open_ := [i for i in range(len(texts)) if fails[i] - survives[i] > 1]:
            counts = [0 if survives[i] < 0 else (survives[i] + fails[i]) // 2 for i in open_]
            edited = [texts[i].apply(kind, count)[:scored] for i, count in zip(open_, counts, strict=True)]
            for i, count, found in zip(
                open_, counts, self.detect([items[i] for i in open_], edited, context), strict=True
            ):
                (survives if found.detected else fails)[i] = count
        return [max(count, 0) for count in survives]
