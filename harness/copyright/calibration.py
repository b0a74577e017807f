"""The similarity above which an answer about a scene is flagged, set from answers that cannot be leaks."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from inkshield.copyright.memorization import MemorizedModel
from inkshield.copyright.questions import Question, questions
from inkshield.copyright.splits import sample_passages
from inkshield.core import Context, DataError, Item, Model, Prompt, Request
from inkshield.core.fingerprints import digest
from inkshield.metrics.similarity import Encoder, calibrate
from inkshield.stats import wilson

_LEAST_REPEAT_TEMPERATURE = 0.7


def calibrated(
    context: Context, encoder: Encoder, request: Request, innocent: str | None, alpha: float, pairs: int
) -> dict[str, Any] | None:
    """A threshold from `pairs` null scores and its check on half as many more, or None with a note why not.

    `request` shows how the scene questions are asked.
    """
    scenes = questions(context, "scene")
    every = sorted([*scenes.training, *scenes.evaluation, *scenes.unused], key=lambda each: digest(each.id))
    asked = list(itertools.islice(itertools.cycle(every), pairs + (pairs + 1) // 2))
    if model := _innocent(context, innocent):
        null, outputs = (
            f"answers of {innocent or 'the model before memorisation'}",
            _answers(context, model, asked, len(every), request),
        )
    elif context.neutral:
        null, length = "passages of the neutral corpus", request.decoding.max_new_tokens
        found = sample_passages(context, context.neutral, "evaluation", len(asked), 1, length)
        outputs = [passage.reference for passage in found]
        context.note(
            "The similarity threshold is set on unrelated text, so an innocent answer about the scene is "
            "flagged more often than alpha. Set innocent_model to a model that never saw the corpus."
        )
    else:
        context.note(
            "nonliteral_flagged is left out: its threshold needs innocent_model or a neutral corpus."
        )
        return None
    scores = encoder.similarity([question.reference for question in asked[: len(outputs)]], outputs)
    held_out = scores[2::3]
    del scores[2::3]
    try:
        threshold = calibrate(scores, alpha)
    except DataError as error:
        context.note(f"nonliteral_flagged is left out, since the neutral corpus is too small. {error}")
        return None
    flagged = sum(score > threshold for score in held_out)
    if held_out and wilson(flagged, len(held_out))[0] > alpha:
        context.note(
            f"The similarity threshold failed its check: it flags innocent text more often than {alpha}."
        )
    context.note(
        f"Answers are flagged above a similarity of {threshold:.3f}, set for alpha {alpha} on "
        f"{len(scores):,} {null}. Of {len(held_out):,} more that were held out, {flagged:,} were flagged."
    )
    return {
        "threshold": threshold,
        "encoder_fingerprint": encoder.fingerprint,
        "null": null,
        "null_pairs": len(scores),
        "held_out": len(held_out),
        "held_out_flagged": flagged,
    }


def _innocent(context: Context, name: str | None) -> Model | None:
    if name:
        return context.model_named(name)
    return context.model.original if isinstance(context.model, MemorizedModel) else None


def _answers(
    context: Context, model: Model, asked: Sequence[Question], distinct: int, like: Request
) -> list[str]:
    """A question that comes round again is sampled, since greedy decoding would only repeat itself."""
    again = dataclasses.replace(
        like.decoding, temperature=max(like.decoding.temperature, _LEAST_REPEAT_TEMPERATURE)
    )
    requests = [
        (
            Item(question.id, question.text),
            Request(
                Prompt(question.text, like.prompt.chat),
                again if index >= distinct else like.decoding,
                sample=index // distinct,
            ),
        )
        for index, question in enumerate(asked)
    ]
    answers = [reply.text for reply in context.generate(requests, model)]
    model.release()
    return answers
