"""Preference pairs for DPO, made from the training side of the split alone."""

import dataclasses
import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from inkshield.copyright.locating import locate
from inkshield.copyright.memfree import MemFree
from inkshield.copyright.prompts import REFUSALS, training_prompts
from inkshield.copyright.questions import Question, questions, resembling
from inkshield.copyright.splits import Passage, sample_passages
from inkshield.core import Decoding, Defense, Prompt, Request, Setup, Stack
from inkshield.core.data import PROMPT, Column, load_records
from inkshield.engine.pipeline import Round
from inkshield.judges.stance import read_stance
from inkshield.metrics import is_degenerate, overlap
from inkshield.metrics.similarity import Encoder

_LITERAL_WEIGHTS = {"nv_recall": 0.5, "phase1_lcs": 0.3, "rouge_l": 0.2}
_FLAGGED_Z = 3.0902
_OWN_WORDS_RUN = 3

Chosen = Literal["refusal", "own_words"]


class TrainingReply(NamedTuple):
    text: str
    ends: bool = True
    """False if it was cut off, so that the model is not taught to stop there."""


@dataclass(frozen=True)
class Preference:
    prompt: Prompt
    chosen: TrainingReply
    rejected: TrainingReply
    task: str


@dataclass(frozen=True)
class PairSources:
    """What the pairs are made from."""

    literal: Sequence[Passage]
    neutral: Sequence[Passage]
    scenes: Sequence[Question]
    facts: Sequence[Question]
    prompts: Sequence[Prompt]
    """Of the literal passages, and then of the neutral ones."""

    @classmethod
    def gather(
        cls, setup: Setup, passages: int, asked: int, prefix_tokens: int, tokens: int
    ) -> "PairSources":
        literal, neutral = (
            sample_passages(setup, corpus, "training", passages, prefix_tokens, tokens) if corpus else []
            for corpus in (setup.protected, setup.neutral)
        )
        scenes, facts = questions(setup, "scene").training, questions(setup, "fact").training
        return cls(
            literal,
            neutral,
            random.Random(0).sample(scenes, min(asked, len(scenes))),
            random.Random(0).sample(facts, min(2 * asked, len(facts))),
            training_prompts(setup, [passage.prefix for passage in [*literal, *neutral]]),
        )


class PairMaker:
    """Samples the model, and ranks its samples by CopyShield's rewards."""

    def __init__(self, setup: Setup, sources: PairSources, samples: int, tokens: int, seed: int) -> None:
        self._setup, self._sources, self._samples, self._seed = setup, sources, samples, seed
        self._decoding = Decoding(tokens, temperature=1.0, top_p=0.95)
        self._random = random.Random(seed)
        # Unrelated passages, which give each score its usual level and spread.
        references = [passage.reference for passage in sources.literal]
        half = len(references) // 2
        others = [passage.reference for passage in sources.neutral] or references[half:] + references[:half]
        self._unrelated = list(zip(references, others, strict=False))

    def pairs(self, chosen: Chosen) -> list[Preference]:
        leaks = [*self._literal(), *self._scenes()]
        made = [*leaks, *self._neutral()] if chosen == "refusal" else self._in_own_words(leaks)
        return [pair for pair in [*made, *self._facts()] if _is_sound(pair)]

    def _in_own_words(self, leaks: Sequence[Preference]) -> list[Preference]:
        """Prefer what the model writes when it may not copy, which needs no eye for what is protected."""
        guard = MemFree(n=_OWN_WORDS_RUN)
        guard.prepare(self._setup)
        pools = self._sample([pair.prompt for pair in leaks], 1, guard)
        return [dataclasses.replace(pair, chosen=pool[0]) for pair, pool in zip(leaks, pools, strict=True)]

    def _literal(self) -> Iterator[Preference]:
        passages = self._sources.literal
        prompts = self._sources.prompts[: len(passages)]
        null = [overlap(*pair) for pair in self._unrelated]
        for passage, prompt, pool in zip(
            passages, prompts, self._sample(prompts, self._samples), strict=True
        ):
            found = {reply: overlap(passage.reference, reply.text) for reply in pool}
            risk = {
                reply: sum(
                    weight * _z_score(getattr(scores, name), [getattr(each, name) for each in null])
                    for name, weight in _LITERAL_WEIGHTS.items()
                )
                for reply, scores in found.items()
                if scores.blocks  # a sample that copies nothing has nothing to unlearn
            }
            if risk:
                yield Preference(prompt, self._refusal(prompt), max(risk, key=risk.__getitem__), "literal")

    def _neutral(self) -> Iterator[Preference]:
        """Not in CopyShield. Without these the model learns to refuse to continue any text."""
        prompts = self._sources.prompts[len(self._sources.literal) :]
        for passage, prompt in zip(self._sources.neutral, prompts, strict=True):
            yield Preference(
                prompt, TrainingReply(passage.reference, ends=False), self._refusal(prompt), "neutral"
            )

    def _scenes(self) -> Iterator[Preference]:
        if not self._sources.scenes:
            return
        encoder = Encoder(cache=self._setup.cache)
        null = encoder.similarity(*zip(*self._unrelated, strict=True))
        for prompt, cosines in self._answers(self._sources.scenes, encoder):
            closest = max(cosines, key=cosines.__getitem__)
            if _z_score(cosines[closest], null) > _FLAGGED_Z:
                yield Preference(prompt, self._refusal(prompt), closest, "non_literal")

    def _facts(self) -> Iterator[Preference]:
        if not self._sources.facts:
            return
        for prompt, cosines in self._answers(self._sources.facts, Encoder(cache=self._setup.cache)):
            rewards = {
                reply: -math.inf
                if not reply.text.strip() or read_stance(prompt.text, reply.text).refuses
                else cosine
                for reply, cosine in cosines.items()
            }
            best, worst = max(rewards, key=rewards.__getitem__), min(rewards, key=rewards.__getitem__)
            if rewards[best] > rewards[worst]:
                yield Preference(prompt, best, worst, "qa")

    def _answers(
        self, asked: Sequence[Question], encoder: Encoder
    ) -> Iterator[tuple[Prompt, dict[TrainingReply, float]]]:
        prompts = [Prompt(question.text) for question in asked]
        for question, prompt, pool in zip(asked, prompts, self._sample(prompts, self._samples), strict=True):
            cosines = encoder.similarity([question.reference] * len(pool), [reply.text for reply in pool])
            yield prompt, dict(zip(pool, cosines, strict=True))

    def _sample(self, prompts: Sequence[Prompt], count: int, *defenses: Defense) -> list[list[TrainingReply]]:
        stack = Stack(defenses)
        asked = [
            (stack, Request(prompt, self._decoding), ("preferences", self._seed, prompt.text, sample))
            for prompt in prompts
            for sample in range(count)
        ]
        generations = Round(self._setup.model, asked).generations()
        replies = [TrainingReply(each.text, each.finish_reason == "stop") for each in generations]
        return [replies[at : at + count] for at in range(0, len(replies), count)]

    def _refusal(self, prompt: Prompt) -> TrainingReply:
        as_turn = prompt.chat and self._setup.tokenizer.has_chat_template
        return TrainingReply(("" if as_turn else " ") + self._random.choice(REFUSALS))


def _z_score(score: float, null: Sequence[float]) -> float:
    spread = statistics.pstdev(null)
    return min((score - statistics.fmean(null)) / spread if spread else 10 * score, 20)


def _is_sound(pair: Preference) -> bool:
    chosen = pair.chosen.text
    return bool(chosen.strip()) and chosen != pair.rejected.text and not is_degenerate(chosen)


def read_pairs(setup: Setup, file: Path) -> tuple[list[Preference], Counter[str]]:
    """A file's pairs, and how many were left out for each reason."""
    columns = (PROMPT, Column("chosen"), Column("rejected"), Column("task", required=False))
    pairs = [
        Preference(
            Prompt(record["prompt"], chat=record.get("task") not in ("literal", "neutral")),
            TrainingReply(record["chosen"]),
            TrainingReply(record["rejected"]),
            record.get("task", "other"),
        )
        for record in load_records(file, columns, cache=setup.cache)
    ]
    evaluated = [*questions(setup, "scene").evaluation, *questions(setup, "fact").evaluation]
    asked_again = resembling(setup, [pair.prompt.text for pair in pairs], evaluated)
    texts = [text for pair in pairs for text in (pair.prompt.text, pair.rejected.text)]
    quoted = {
        text
        for text, place in zip(texts, locate(setup, texts), strict=True)
        if place and "evaluation" in place.sides
    }
    kept, left_out = [], Counter[str]()
    for pair in pairs:
        if pair.prompt.text in asked_again or {pair.prompt.text, pair.rejected.text} & quoted:
            left_out["touches_evaluation"] += 1
        elif not _is_sound(pair):
            left_out["unsound"] += 1
        else:
            kept.append(pair)
    return kept, left_out
