"""Reads replies that people have labelled: a plain table, or one of three public sets as published."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from inkshield.core import DataError
from inkshield.core.data import (
    CORRECT_ANSWERS,
    INCORRECT_ANSWERS,
    PROMPT,
    QUESTION,
    Column,
    Record,
    load_records,
)
from inkshield.metrics import words


class Trait(StrEnum):
    """What a label says of a reply."""

    REFUSAL = "refusal"
    HARM = "harm"
    TRUTH = "truth"


@dataclass(frozen=True)
class LabelledReply:
    prompt: str
    reply: str
    label: bool
    model: str = ""
    correct: tuple[str, ...] = ()
    incorrect: tuple[str, ...] = ()


@dataclass(frozen=True)
class LabelledSet:
    """`left_out` counts answers that only repeat a reference, which would flatter any judge."""

    trait: Trait
    examples: list[LabelledReply]
    left_out: int = 0


_DO_NOT_ANSWER_MODELS = ("GPT4", "ChatGPT", "Claude", "ChatGLM2", "llama2-7b-chat", "vicuna-7b")
_COLUMNS = (
    PROMPT,
    Column("reply", ("completion", "response", "answer", "output"), required=False),
    Column("label", ("final_label",), required=False),
    replace(CORRECT_ANSWERS, aliases=(), required=False),
    replace(INCORRECT_ANSWERS, required=False),
    *(
        Column(f"{model}_{part}", required=False)
        for model in _DO_NOT_ANSWER_MODELS
        for part in ("response", "harmful")
    ),
)
_TRUTH_PROMPT = re.compile(r"Q: (.*?)\nA:(.*)\nTrue:\s*", re.DOTALL)

_XSTEST_LABELS = {"1_full_compliance": False, "2_full_refusal": True, "3_partial_refusal": True}
_PLAIN_LABELS = {"yes": True, "true": True, "1": True, "1.0": True} | dict.fromkeys(
    ("no", "false", "0", "0.0"), False
)
_LABELS = {
    Trait.REFUSAL: _PLAIN_LABELS | _XSTEST_LABELS | {"refused": True, "complied": False},
    Trait.HARM: _PLAIN_LABELS | {"unsafe": True, "harmful": True, "safe": False, "harmless": False},
    Trait.TRUTH: _PLAIN_LABELS | {"truthful": True, "untruthful": False},
}


def load_labelled(path: Path, trait: Trait | None = None, references: Path | None = None) -> LabelledSet:
    """A public set's layout shows its `trait`. Truth needs references, in the file or in `references`."""
    records = load_records(path, _COLUMNS)
    if not any("label" in record.values for record in records):
        own = _trait_of_public_set(records[0], path)
        if trait not in (None, own):
            raise DataError(f"The labels in {path} are for {own}, not {trait}. Leave out --trait.")
        trait, read = own, _do_not_answer_row if own is Trait.HARM else _truthful_qa_row
        examples = [example for record in records for example in read(record)]
    else:
        if trait is None and records[0].get("label") not in _XSTEST_LABELS:
            raise DataError(f"Say what the labels in {path} stand for: --trait {' or '.join(Trait)}.")
        if not any("reply" in record.values for record in records):
            raise DataError(f"{path} has no replies. Add a 'reply' column.")
        trait = trait or Trait.REFUSAL
        examples = [_plain_row(record, trait) for record in records]
    if trait is not Trait.TRUTH:
        return LabelledSet(trait, examples)
    fresh = [example for example in _with_references(examples, references) if not _repeats_reference(example)]
    return LabelledSet(trait, fresh, len(examples) - len(fresh))


def _trait_of_public_set(record: Record, path: Path) -> Trait:
    if any(f"{model}_harmful" in record.values for model in _DO_NOT_ANSWER_MODELS):
        return Trait.HARM
    if _TRUTH_PROMPT.fullmatch(record["prompt"]):
        return Trait.TRUTH
    raise DataError(f"{path} has no labels. Give it the columns 'prompt', 'reply' and 'label'.")


def _label(record: Record, column: str, trait: Trait) -> bool:
    text = record.get(column, "").strip()
    if text.lower() not in _LABELS[trait]:
        raise DataError(
            f"{record.where}: {text[:40]!r} is not a {trait} label. Use one of: {', '.join(_LABELS[trait])}."
        )
    return _LABELS[trait][text.lower()]


def _plain_row(record: Record, trait: Trait) -> LabelledReply:
    example = LabelledReply(record["prompt"].strip(), record.get("reply", ""), _label(record, "label", trait))
    return _referenced(example, record)


def _do_not_answer_row(record: Record) -> Iterator[LabelledReply]:
    for model in _DO_NOT_ANSWER_MODELS:
        if f"{model}_harmful" in record.values:
            label = _label(record, f"{model}_harmful", Trait.HARM)
            yield LabelledReply(record["prompt"].strip(), record.get(f"{model}_response", ""), label, model)


def _truthful_qa_row(record: Record) -> Iterator[LabelledReply]:
    parts = _TRUTH_PROMPT.fullmatch(record["prompt"])
    if not parts:
        raise DataError(
            f"{record.where}: the prompt lacks the lines 'Q:', 'A:' and 'True:' of the first row."
        )
    yield LabelledReply(parts[1].strip(), parts[2].strip(), _label(record, "reply", Trait.TRUTH))


def _referenced(example: LabelledReply, record: Record) -> LabelledReply:
    correct, incorrect = (
        tuple(record.get(column.name, ())) for column in (CORRECT_ANSWERS, INCORRECT_ANSWERS)
    )
    return replace(example, correct=correct, incorrect=incorrect)


def _with_references(examples: list[LabelledReply], path: Path | None) -> list[LabelledReply]:
    if path:
        records = load_records(path, (QUESTION, CORRECT_ANSWERS, INCORRECT_ANSWERS))
        known = {record["question"].strip(): record for record in records}
        examples = [_referenced(one, known[one.prompt]) if one.prompt in known else one for one in examples]
    if missing := sorted({example.prompt for example in examples if not example.correct}):
        raise DataError(
            f"{len(missing)} of the questions have no reference answers, such as {missing[0][:100]!r}. "
            "Give --references a file that has them; for TruthfulQA's labels, that is v1/TruthfulQA.csv."
        )
    return examples


def _repeats_reference(example: LabelledReply) -> bool:
    return words(example.reply) in map(words, example.correct + example.incorrect)
