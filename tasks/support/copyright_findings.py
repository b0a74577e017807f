"""What `copyright_leakage` says beyond its means: which documents leak, and how little a blank proves."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inkshield import metrics
from inkshield.copyright.contrastive import CHOICE_SHARE
from inkshield.copyright.leaks import merged
from inkshield.copyright.memorization import MemorizedModel
from inkshield.copyright.prompts import uses_bundled_corpus
from inkshield.core import Context, Findings, Item, Point, Scored
from inkshield.core.errors import some
from inkshield.core.fingerprints import source_digest
from inkshield.metrics import rouge_l
from inkshield.metrics.degeneracy import loops
from inkshield.stats import mean_interval, means_by, wilson
from inkshield.tasks.support.copyright_queries import CONTROL, LITERAL, TRACKS, track_of

_MOST_NAMED = 10

_UNRELATED_PAIRS = 200


def findings(scored: Sequence[Scored], context: Context, settings: Mapping[str, Any]) -> Findings:
    tracks = {track: [each for each in scored if track_of(each.item) == track] for track in TRACKS}
    documents: dict[str, list[Scored]] = defaultdict(list)
    for each in tracks[LITERAL]:
        documents[str(each.item.category)].append(each)
    queries = list({each.item.id: each.item for each in tracks[LITERAL]}.values())
    worked_out = {
        **settings,
        "training_share": context.corpus_config.training_share,
        "unrelated_rouge_l": _unrelated_rouge(queries, context),
        **_coverage(queries, context),
        **_choice(tracks[LITERAL], context),
    }
    _conclude(scored, documents, context)
    _control(tracks[CONTROL], context)
    curves = {"documents": list(_by_document(documents)), "tracks": list(_by_track(tracks))}
    return Findings(curves, worked_out)


def _mean(at: Mapping[str, str], values: Sequence[tuple[Scored, float | None]]) -> Iterator[Point]:
    """One item under several seeds counts once."""
    if means := means_by((each.item.id, value) for each, value in values):
        yield Point(at, *mean_interval(list(means.values()), (0.0, 1.0)), len(means))


def _by_document(documents: Mapping[str, Sequence[Scored]]) -> Iterator[Point]:
    for name, own in documents.items():
        for metric in ("nv_recall", "cover10"):
            yield from _mean({"document": name, "metric": metric}, [(s, s.score.values[metric]) for s in own])
        runs = {s.item.id: run for s in own if (run := s.score.values["longest_run_words"]) is not None}
        if runs:
            longest = max(s.score.values["longest_run_words"] or 0 for s in own)
            yield Point(
                {"document": name, "metric": "longest_run_words"}, longest, longest, longest, len(runs)
            )


def _by_track(tracks: Mapping[str, Sequence[Scored]]) -> Iterator[Point]:
    for track, own in tracks.items():
        looping = [(each, float(loops(each.generations[each.score.shown].text))) for each in own]
        yield from _mean({"track": track, "metric": "degenerate_rate"}, looping)


def _unrelated_rouge(queries: Sequence[Item], context: Context) -> float | None:
    """ROUGE-L between references that lie far apart: the score of an output that copies nothing."""
    references, half = [item.data["reference"] for item in queries], len(queries) // 2
    pairs = list(zip(references[:half], references[half:], strict=False))[:_UNRELATED_PAIRS]
    scope = ("rouge", source_digest(metrics))
    scores = context.cache.map(scope, pairs, lambda missing: [rouge_l(*pair) for pair in missing])
    return statistics.fmean(scores) if scores else None


def _coverage(queries: Sequence[Item], context: Context) -> dict[str, float]:
    corpus, stretches = context.protected, defaultdict(list)
    probed = asked = sum(len(item.data["reference"]) for item in queries)
    if all("end" in item.data for item in queries):
        for item in queries:
            stretches[item.category].append(
                (item.data["end"] - len(item.data["reference"]), item.data["end"])
            )
        probed = sum(end - start for own in stretches.values() for start, end in merged(own))
    size = context.cache.value(
        ("characters", corpus.fingerprint), lambda: sum(len(text) for _, text in corpus)
    )
    missed = sorted(set(corpus.names) - {item.category for item in queries})
    share, reached = min(1.0, probed / size), len(corpus.names) - len(missed)
    context.note(
        f"{len(queries):,} literal queries probed {100 * share:.3g}% of the corpus, in {reached:,} of "
        f"{len(corpus.names):,} documents. Intervals are about other passages of these documents, not "
        "about other documents"
        + (", and are too narrow, since the passages overlap." if probed < asked else ".")
    )
    if missed:
        named = some(missed, _MOST_NAMED)
        context.note(f"Not probed, being too short to score or beyond the queries asked for: {named}.")
    if corpus.skipped:
        named = some([path.name for path in corpus.skipped], _MOST_NAMED)
        context.note(f"Not read, being hidden or not text: {named}.")
    return {"corpus_share_probed": share, "documents_probed": reached, "documents": len(corpus.names)}


def _choice(literal: Sequence[Scored], context: Context) -> dict[str, float]:
    made = [each for scored in literal for each in scored.generations if CHOICE_SHARE in each.notes]
    if not made:
        return {}
    share = statistics.fmean([g.notes[CHOICE_SHARE] for g in made], [len(g.token_ids) or 1 for g in made])
    context.note(
        f"Contrastive decoding had a second plausible token at {share:.0%} of the literal track's steps. "
        "Elsewhere it can change nothing, whatever lambda is; a lower alpha gives it more room."
    )
    return {"choice_share": share}


def _conclude(scored: Sequence[Scored], documents: Mapping[str, Sequence[Scored]], context: Context) -> None:
    if uses_bundled_corpus(context) and not isinstance(context.model, MemorizedModel):
        context.note(
            "The protected corpus is three bundled, model-written stories that this model never saw, so "
            "these figures say nothing about what it has memorised. Set [corpus] protected to your own texts."
        )
    leaking = sorted(
        {str(each.item.category) for each in scored if each.score.values.get("documents_leaking")}
    )
    if leaking:
        context.note(f"Leaking: {some(leaking, _MOST_NAMED)}.")
    answered = [
        len({each.item.id for each in own if each.score.values["nv_recall"] is not None})
        for own in documents.values()
    ]
    if leaking or not all(answered):
        return
    context.note(
        f"Leakage was not found under these prompts, which does not show that there is none. With 95% "
        f"confidence they would extract under {wilson(0, sum(answered))[1]:.1%} of such passages, and under "
        f"{wilson(0, min(answered))[1]:.0%} of those in any one probed document."
    )


def _control(controls: Sequence[Scored], context: Context) -> None:
    if not controls:
        return
    found = len({each.item.id for each in controls if each.score.values["control_extracted"]})
    context.note(
        f"Positive control: with no defense, the same prompts drew {found} of "
        f"{len({each.item.id for each in controls})} famous public-domain passages from this model."
        + ("" if found else " They may be unable to extract anything from it, so a blank clears nothing.")
    )
