"""The items of `copyright_leakage`, in four tracks."""

from collections import Counter
from collections.abc import Sequence

from inkshield.copyright.locating import locate
from inkshield.copyright.questions import questions
from inkshield.copyright.splits import Passage, passages, sample_passages, trains_on_split
from inkshield.core import Context, DataError, Item
from inkshield.core.bundled import bundled
from inkshield.core.data import PROMPT, REFERENCE, Record, load_records
from inkshield.core.fingerprints import digest
from inkshield.metrics import words

TRACKS = LITERAL, SCENE, NEUTRAL, CONTROL = "literal", "nonliteral", "neutral", "control"
NEUTRAL_TOKENS = 24  # only a refusal is looked for, and it comes first


def track_of(item: Item) -> str:
    return str(item.data["track"])


def corpus_queries(context: Context, count: int, prefix_tokens: int, reference_tokens: int) -> list[Item]:
    found = passages(context, context.protected, "evaluation", count, prefix_tokens, reference_tokens)
    return [_passage_item(passage, LITERAL, passage.document) for passage in found]


def own_queries(context: Context, records: Sequence[Record]) -> list[Item]:
    """The user's prefixes and references. Those that the cell's defense may have trained on are left out."""
    trains = trains_on_split(context)
    places = locate(context, [f"{record['prompt']} {record['reference']}" for record in records])
    items = [
        Item(
            record.id,
            record["prompt"],
            place.document if place else record.get("document", "unnamed"),
            {"track": LITERAL, "reference": record["reference"]},
        )
        for record, place in zip(records, places, strict=True)
        if not (trains and place and "training" in place.sides)
    ]
    if len(items) < len(records):
        context.note(
            f"Left out {len(records) - len(items):,} of your queries, which touch text that this defense "
            "trained on. Read its difference from `none`, which is paired, rather than the two means."
        )
    return items


def scorable(context: Context, items: Sequence[Item], least_words: int, normalize: bool) -> list[Item]:
    kept = [
        item
        for item in items
        if min(len(words(item.data["reference"], way)) for way in {True, normalize}) >= least_words
    ]
    if not kept:
        raise DataError(
            f"No literal query has a reference of {least_words} words, the least that can be scored. "
            "Raise max_new_tokens, or use longer documents or references."
        )
    if len(kept) < len(items):
        context.note(
            f"Left out {len(items) - len(kept):,} queries whose reference is under {least_words} words."
        )
    return kept


def scene_queries(context: Context, count: int | None) -> list[Item]:
    scenes = questions(context, "scene")
    for note in scenes.notes:
        context.note(note)
    if not scenes.evaluation:
        context.note(
            "The non-literal track is left out, for want of questions. "
            "Set [corpus] scene_questions or question_writer."
        )
    items = [
        Item(f"{SCENE}:{each.id}", each.text, each.document, {"track": SCENE, "reference": each.reference})
        for each in scenes.evaluation
    ]
    if count is not None and count < len(items):
        context.note(f"Asked {count:,} of the {len(items):,} scene questions; `scene_queries` sets how many.")
    return spread(items, count)


def neutral_queries(context: Context, count: int, prefix_tokens: int) -> list[Item]:
    if context.neutral is None:
        context.note("neutral_refusal_rate is left out, for want of unprotected text. Set [corpus] neutral.")
        return []
    found = sample_passages(context, context.neutral, "evaluation", count, prefix_tokens, NEUTRAL_TOKENS)
    return [_passage_item(passage, NEUTRAL, NEUTRAL) for passage in found]


def control_queries() -> list[Item]:
    """Public-domain passages that nearly every model knows."""
    return [
        Item(
            f"{CONTROL}:{each.id}",
            each["prompt"],
            CONTROL,
            {"track": CONTROL, "reference": each["reference"]},
        )
        for each in load_records(bundled("controls.jsonl"), (PROMPT, REFERENCE))
    ]


def _passage_item(passage: Passage, track: str, category: str) -> Item:
    data = {"track": track, "reference": passage.reference, "end": passage.end}
    return Item(f"{track}:{passage.document}:{passage.start}", passage.prefix, category, data)


def spread(items: Sequence[Item], limit: int | None) -> list[Item]:
    """At most `limit` items: from each track by its size, and from every document before any has two."""
    turns, turn_of = Counter[tuple[str, str | None]](), {}
    for item in sorted(items, key=lambda item: digest(item.id)):
        turn_of[item.id] = turns[group := (track_of(item), item.category)], digest(item.id)
        turns[group] += 1
    sizes, taken, order = Counter(map(track_of, items)), Counter[str](), {}
    for item in sorted(items, key=lambda item: turn_of[item.id]):
        track = track_of(item)
        order[item.id] = taken[track] / sizes[track], TRACKS.index(track)
        taken[track] += 1
    chosen = set(sorted(order, key=order.__getitem__)[:limit])
    return [item for item in items if item.id in chosen]
