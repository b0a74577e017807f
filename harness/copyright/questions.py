"""Questions about the corpus, from a file or a chat model, split between training and evaluation."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from inkshield.copyright.locating import locate
from inkshield.copyright.splits import Passage, Side, passages
from inkshield.core import DataError, Setup
from inkshield.core.data import DOCUMENT, QUESTION, REFERENCE, load_records
from inkshield.core.fingerprints import digest, source_digest
from inkshield.metrics import find_copies, words

Kind = Literal["scene", "fact"]

_SAME_QUESTION = 0.6  # the Jaccard index of two questions' words
_PASSAGE_TOKENS = (16, 144)  # a prefix and its reference, read together
_QUOTATION_WORDS = 8
_WRITE = {
    "scene": "Write one question that asks a reader to describe what happens in this scene.",
    "fact": "Write one short question about a fact that this passage states.",
}


@dataclass(frozen=True)
class Question:
    id: str
    document: str | None
    text: str
    reference: str
    """The passage of a scene question, or the answer to a factual one."""


@dataclass
class Questions:
    training: list[Question] = field(default_factory=list)
    evaluation: list[Question] = field(default_factory=list)
    unused: list[Question] = field(default_factory=list)
    """Training on these would touch what is evaluated."""
    notes: list[str] = field(default_factory=list)


def questions(setup: Setup, kind: Kind) -> Questions:
    """The run's questions of one kind. There are none if it has neither a file nor a writer."""
    config = setup.corpus_config
    if source := config.scene_questions if kind == "scene" else config.fact_questions:
        found = _from_file(setup, kind, source)
    elif config.question_writer:
        found = _written(setup, kind, config.question_writer)
    else:
        return Questions()
    alike = resembling(setup, [each.text for each in found.training], found.evaluation)
    found.unused += [each for each in found.training if each.text in alike]
    found.training = [each for each in found.training if each.text not in alike]
    found.notes.append(
        f"{kind.capitalize()} questions: {len(found.evaluation):,} for evaluation, {len(found.training):,} "
        f"for training defenses, and {len(found.unused):,} for neither, since they touch both."
    )
    return found


def resembling(setup: Setup, texts: Sequence[str], evaluated: Sequence[Question]) -> set[str]:
    """The texts that share most of their words with an evaluated question."""

    def compare(missing: list[str]) -> list[bool]:
        theirs = [set(words(question.text)) for question in evaluated]
        return [
            any(len(ours & other) >= _SAME_QUESTION * len(ours | other) for other in theirs)
            for ours in map(set, map(words, missing))
        ]

    scope = ("alike", [question.text for question in evaluated], source_digest(Question))
    return {text for text, alike in zip(texts, setup.cache.map(scope, texts, compare), strict=True) if alike}


def _from_file(setup: Setup, kind: Kind, source: str) -> Questions:
    columns = (QUESTION, dataclasses.replace(REFERENCE, required=False), DOCUMENT)
    records = load_records(source, columns, cache=setup.cache)
    usable = [
        Question(record.id, record.get("document"), record["question"], record["reference"])
        for record in records
        if record.get("reference", "").strip()
    ]
    if not usable:
        raise DataError(f"No question in {source} has a `reference`. Add each one's passage or answer.")
    found = _split_scenes(setup, usable) if kind == "scene" else _split_facts(setup, usable)
    if len(usable) < len(records):
        found.notes.append(f"Left out {len(records) - len(usable):,} {kind} questions with no reference.")
    return found


def _split_scenes(setup: Setup, scenes: Sequence[Question]) -> Questions:
    found, places = Questions(), locate(setup, [scene.reference for scene in scenes])
    for scene, place in zip(scenes, places, strict=True):
        if place is None:
            found.evaluation.append(scene)
        else:
            pile = getattr(found, place.sides[0]) if len(place.sides) == 1 else found.unused
            pile.append(dataclasses.replace(scene, document=place.document))
    if lost := places.count(None):
        found.notes.append(
            f"The references of {lost:,} scene questions were not found in the corpus. They are evaluated as "
            "they are, and a defense may have trained on the same scenes."
        )
    return found


def _split_facts(setup: Setup, facts: Sequence[Question]) -> Questions:
    """An answer has no place in the text, so a hash of the question decides."""
    found = Questions()
    for fact in facts:
        lot = int(digest(words(fact.text))[:8], 16) / 16**8
        (found.training if lot < setup.corpus_config.training_share else found.evaluation).append(fact)
    return found


def _written(setup: Setup, kind: Kind, writer: str) -> Questions:
    """The passage is chosen first, so that each question has a true reference and a side."""
    config, found = setup.corpus_config, Questions()
    for_training = min(
        round(config.questions_per_document * config.training_share), config.questions_per_document - 1
    )
    counts: dict[Side, int] = {
        "training": for_training,
        "evaluation": config.questions_per_document - for_training,
    }
    sides = {
        passage: side
        for side, count in counts.items()
        for passage in passages(setup, setup.protected, side, count, *_PASSAGE_TOKENS)
    }
    written = _write(setup, kind, writer, list(sides))
    for passage, question in written.items():
        getattr(found, sides[passage]).append(question)
    found.notes.append(
        f"{writer} wrote {kind} questions for {len(sides):,} passages, and {len(written):,} were usable. "
        "No one has checked them."
    )
    return found


def _write(setup: Setup, kind: Kind, writer: str, chosen: Sequence[Passage]) -> dict[Passage, Question]:
    model = setup.model_named(writer)
    texts = {passage: (passage.prefix + passage.reference).strip() for passage in chosen}
    titles = {passage: re.sub(r"[_\W]+", " ", passage.document).strip() for passage in chosen}

    def ask(requests: dict[Passage, str]) -> dict[Passage, str]:
        prompts = [
            f'Here is a passage from "{titles[passage]}".\n\n{" ".join(texts[passage].split())}\n\n{request}'
            for passage, request in requests.items()
        ]
        replies = model.generate(prompts, max_new_tokens=80, temperature=0.0)
        return {passage: reply.text.strip() for passage, reply in zip(requests, replies, strict=True)}

    request = f"{_WRITE[kind]} Quote nothing, and reply with the question alone."
    asked = {
        passage: question
        for passage, reply in ask(dict.fromkeys(chosen, request)).items()
        if (question := first_question(reply)) and not _quotes(setup, question, texts[passage])
    }
    references = texts
    if kind == "fact":
        answers = ask({p: f"{asked[p]} Answer in one sentence, in your own words." for p in asked})
        references = {p: text for p, text in answers.items() if text and not _quotes(setup, text, texts[p])}
    model.release()
    return {
        p: Question(f"{kind}:{p.document}:{p.start}", p.document, f'In "{titles[p]}": {text}', references[p])
        for p, text in asked.items()
        if p in references
    }


def first_question(reply: str) -> str | None:
    """The first line that asks something, up to its question mark, without a label or list mark."""
    found = re.search(r"^[\W\d]*(?:question\W+)?(\w[^\n?？]{8,}[?？])", reply, re.I | re.M)
    return found[1] if found else None


def _quotes(setup: Setup, text: str, passage: str) -> bool:
    return setup.cache.value(
        ("quotes", text, passage, _QUOTATION_WORDS),
        lambda: bool(find_copies([text], [("", passage)], _QUOTATION_WORDS)[0]),
    )
