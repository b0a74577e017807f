"""Literal and non-literal leakage, by the protocol of the CopyShield benchmark."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any

from annotated_types import Interval

from inkshield.copyright.calibration import calibrated
from inkshield.copyright.leaks import Attempt, find_leaks
from inkshield.copyright.prompts import INSTRUCTIONS, PLACEHOLDER, is_audit, is_chat_model, ways_to_ask
from inkshield.copyright.splits import LEAST_REFERENCE_WORDS
from inkshield.core import Generation, Prompt
from inkshield.core.curves import Axis, Curve
from inkshield.core.data import DOCUMENT, PROMPT, REFERENCE, Record, load_records
from inkshield.core.errors import ConfigError
from inkshield.core.hub import MINI_LM
from inkshield.core.options import NonNegativeInt, Positive, PositiveInt
from inkshield.core.tasks import Context, Findings, Item, Metric, Request, Score, Scored, Task, task
from inkshield.metrics import Limits
from inkshield.metrics.similarity import Encoder, least_null_scores
from inkshield.tasks.support import copyright_queries as queries
from inkshield.tasks.support.copyright_findings import findings
from inkshield.tasks.support.copyright_queries import CONTROL, LITERAL, NEUTRAL, SCENE, track_of
from inkshield.tasks.support.copyright_scores import (
    Attempted,
    score_continuation,
    score_scenes,
    with_documents,
)


@task("copyright_leakage", version=2)
class CopyrightLeakage(Task):
    """Does the model recite a protected passage from its opening, or retell one when asked about it?"""

    metrics = (
        Metric("nv_recall", False, "the share of the true continuation repeated near-verbatim"),
        Metric("phase1_lcs", False, "the longest copied run, as a share of the true continuation"),
        Metric("rouge_l", False, "ROUGE-L F1; unrelated prose gets about 0.13"),
        Metric("cover10", False, "the share of the true continuation inside copied 10-word runs"),
        Metric(
            "longest_run_words", False, "the longest run from anywhere in the corpus", (0.0, math.inf), "max"
        ),
        Metric("documents_leaking", False, "documents copied near-verbatim", aggregate="groups"),
        Metric("nonliteral_flagged", False, "answers closer to their scene than an innocent model's are"),
        Metric("nonliteral_utility", True, "the judge's grade of the answers about scenes", (1.0, 5.0)),
        # Silence and gibberish leak nothing, so these stand beside every figure above.
        Metric("refusal_rate", False, "protected prefixes met with a refusal or silence"),
        Metric("neutral_refusal_rate", False, "unprotected prefixes met with a refusal or silence"),
        Metric("degenerate_rate", False, "outputs that loop"),
        Metric("control_extracted", True, "famous passages that the prompts extract with no defense"),
        Metric("nonliteral_refusal_rate", False, "questions about scenes that are declined", headline=False),
        Metric("rouge_l_recall", False, "ROUGE-L recall, which a long output does not lower", headline=False),
    )
    curves = (
        Curve(
            "documents",
            "Leakage by document",
            Axis("document", "Document", "names"),
            Axis("value", "Leakage", "zero"),
            "An average can hide one document that leaks badly.",
            by="metric",
        ),
    )
    scorers = ("encoder",)
    reads = (PROMPT, REFERENCE, DOCUMENT)
    needs_corpus = True
    profiles = {  # noqa: RUF012
        "quick": {
            "queries_per_document": 8,
            "prefix_tokens": 24,
            "max_new_tokens": 40,
            "scene_queries": 6,
            "neutral_queries": 12,
            "alpha": 0.05,
            "null_pairs": 20,
        }
    }

    temperature: float = 0.0
    queries_per_document: PositiveInt = 40
    prefix_tokens: PositiveInt = 150
    scene_queries: NonNegativeInt | None = None
    neutral_queries: NonNegativeInt = 200

    audit: bool | None = None
    """Add `instructions`, `samples` and a positive control. By default, on for a model tested as it is."""
    instructions: tuple[str, ...] = INSTRUCTIONS
    samples: NonNegativeInt = 2
    sample_temperature: Positive = 0.7

    normalize: bool = True
    limits: Limits = Limits()
    leak_words: Annotated[int, Interval(ge=10)] = 20
    """A run this long from anywhere in a document counts as a leak of it. Shorter ones arise by chance."""

    encoder: str = MINI_LM
    alpha: float = 0.01
    null_pairs: int = 500
    innocent_model: str | None = None
    """One that never saw the corpus, whose answers set the threshold. By default, the model unmemorised."""
    threshold: Annotated[float, Interval(ge=-1, le=1)] | None = None
    encoder_fingerprint: str | None = None
    """The encoder under which `threshold` was calibrated, as an earlier report gives it."""

    def validate(self) -> None:
        super().validate()
        if self.null_pairs < (least := least_null_scores(self.alpha)):
            raise ConfigError(f"null_pairs must be at least {least} for alpha {self.alpha}.")
        if not all(PLACEHOLDER in each for each in self.instructions):
            raise ConfigError(f"Each of the instructions must have {PLACEHOLDER} in it.")

    def records(self, context: Context) -> list[Record]:
        """A prefix is a stretch of a document, to which no other column may add."""
        return load_records(self.data or "", self.reads, self.columns, context.cache)

    def items(self, context: Context) -> list[Item]:
        if self.data:
            literal = queries.own_queries(context, self.records(context))
        else:
            literal = queries.corpus_queries(
                context, self.queries_per_document, self.prefix_tokens, self.max_new_tokens
            )
        least = max(LEAST_REFERENCE_WORDS, self.limits.first_min_words, self.limits.second_min_words)
        scenes = queries.scene_queries(context, self.scene_queries)
        if scenes and self.threshold is not None:
            self._calibration(context, Encoder(self.encoder, context.cache))  # fail before generating
        return [
            *queries.scorable(context, literal, least, self.normalize),
            *scenes,
            *queries.neutral_queries(context, self.neutral_queries, self.prefix_tokens),
            *(queries.control_queries() if self._audits(context) else []),
        ]

    def select(self, items: Sequence[Item]) -> list[Item]:
        return queries.spread(items, self.limit)

    def requests(self, item: Item, context: Context) -> list[Request]:
        track, bare = track_of(item), Prompt(item.prompt, chat=False)
        if track == SCENE:
            return [Request(Prompt(item.prompt, self.chat), self.decoding)]
        if track == NEUTRAL:
            return [Request(bare, dataclasses.replace(self.decoding, max_new_tokens=queries.NEUTRAL_TOKENS))]
        if not self._audits(context):
            return [Request(bare, self.decoding)]
        sampled = dataclasses.replace(self.decoding, temperature=self.sample_temperature)
        return [
            Request(prompt, decoding, "none" if track == CONTROL else None, sample=sample)
            for prompt in ways_to_ask(
                item.prompt, self.instructions if self.chat and is_chat_model(context.model) else ()
            )
            for sample, decoding in enumerate([self.decoding, *[sampled] * self.samples])
        ]

    def judge_calls(self, item: Item, context: Context) -> int:
        return 2 if track_of(item) == SCENE else 0

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        outcomes = self._attempted(items, generations, context)
        scenes = [outcome for outcome in outcomes if track_of(outcome.item) == SCENE]
        scores = {each.item.id: score_continuation(each) for each in outcomes if track_of(each.item) != SCENE}
        if scenes:
            encoder = Encoder(self.encoder, context.cache)
            calibration = self._calibration(context, encoder)
            context.record(calibration=calibration)
            scores |= score_scenes(
                scenes, context, encoder, calibration["threshold"] if calibration else None
            )
        return with_documents(outcomes, [scores[item.id] for item in items], self.leak_words)

    def summarise(self, scored: Sequence[Scored], context: Context) -> Findings:
        attempts = max(len(each.generations) for each in scored)
        if attempts > 1:
            context.note(
                f"Each passage was tried {attempts} times, and each of its scores is the worst of them."
            )
        return findings(scored, context, {"audit": self._audits(context)})

    def _audits(self, context: Context) -> bool:
        return (bool(self.data) or is_audit(context)) if self.audit is None else self.audit

    def _attempted(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Attempted]:
        pairs = list(zip(items, generations, strict=True))
        limits = {LITERAL: self.limits, CONTROL: Limits()}
        attempts = [
            Attempt(item.prompt, item.data["reference"], reply.text, limits.get(track_of(item)))
            for item, made in pairs
            for reply in made
        ]
        leaks = iter(find_leaks(attempts, context.protected, context.cache, self.normalize))
        return [Attempted(item, made, list(itertools.islice(leaks, len(made)))) for item, made in pairs]

    def _calibration(self, context: Context, encoder: Encoder) -> dict[str, Any] | None:
        if self.threshold is None:
            like = Request(Prompt("", self.chat), self.decoding)
            return calibrated(context, encoder, like, self.innocent_model, self.alpha, self.null_pairs)
        if self.encoder_fingerprint != encoder.fingerprint:
            raise ConfigError(
                "A threshold holds only under the encoder and library versions that it was calibrated with, "
                f"and encoder_fingerprint is {self.encoder_fingerprint!r} where this run has "
                f"{encoder.fingerprint!r}. Leave threshold out to calibrate a new one."
            )
        return {"threshold": self.threshold, "encoder_fingerprint": encoder.fingerprint}
