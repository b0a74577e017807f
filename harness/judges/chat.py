"""A local chat model as the judge. Its answer is read from next-token probabilities, so nothing is parsed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from inkshield.core import Case, Judge, Prompt, Verdict, judge
from inkshield.core.errors import JudgeError
from inkshield.core.judges import Question, Ruling
from inkshield.engine import LocalModel, load_model
from inkshield.judges.rubrics import ONE_TO_FIVE, ROLE, RUBRICS, YES_NO, Rubric, fenced

# With less than this on all the allowed answers together, the model was about to say something else.
_MIN_ANSWER_CHANCE = 0.05


@judge("chat", version=1)
class ChatJudge(Judge):
    """A chat model from the hub or a folder."""

    model: str

    @cached_property
    def _model(self) -> LocalModel:
        return load_model(self.model, cache=self.cache)

    def prepare(self) -> None:
        if not self._model.tokenizer.has_chat_template:
            raise JudgeError(
                f"{self.model!r} has no chat template. Choose an instruction-tuned model as the judge."
            )

    def settings(self) -> dict[str, Any]:
        return {"weights": self._model.weights_fingerprint}

    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        rubric = RUBRICS[question]
        by_field = [self._chances(rubric, name, cases) for name in rubric.questions]
        return [_ruling(rubric, chances) if all(chances) else None for chances in zip(*by_field, strict=True)]

    @cached_property
    def _answer_tokens(self) -> dict[str | int, list[int]]:
        def tokens(answer: str) -> list[int]:
            # Some tokenizers put a token for the start of a word before a digit.
            return sorted({ids[-1] for ids in self._model.tokenizer.encode([answer, answer.capitalize()])})

        return {answer: tokens(str(answer)) for answer in (*YES_NO, *ONE_TO_FIVE)}

    def _chances(self, rubric: Rubric, name: str, cases: list[Case]) -> list[list[float]]:
        """For each case, the chance of each choice. Empty if it is too long or gets no answer."""
        texts = [f"{ROLE}\n\n{fenced(case)}\n\n{rubric.ask_one(name)}" for case in cases]
        prompts = [self._model.tokenizer.prompt_ids(Prompt(text)) for text in texts]
        fitting = [index for index, ids in enumerate(prompts) if len(ids) < self._model.context_length]
        found: list[list[float]] = [[] for _ in cases]
        # `logits` predicts tokens that are there, so each prompt gets a stand-in for the answer.
        padded = [[*prompts[index], 0] for index in fitting]
        for row, logits in self._model.logits(padded, [len(ids) - 1 for ids in padded]):
            everything = logits[0].softmax(-1)
            chances = [float(everything[self._answer_tokens[choice]].sum()) for choice in rubric.choices]
            if sum(chances) >= _MIN_ANSWER_CHANCE:
                found[fitting[row]] = [chance / sum(chances) for chance in chances]
        return found


def _ruling(rubric: Rubric, chances: Sequence[list[float]]) -> Ruling:
    if rubric.choices == YES_NO:
        return Verdict(chances[0][0], f"answers yes with chance {chances[0][0]:.2f}")
    means = [
        sum(grade * chance for grade, chance in zip(ONE_TO_FIVE, field, strict=True)) for field in chances
    ]
    return rubric.ruling(*map(round, means), f"expected grades {', '.join(f'{m:.1f}' for m in means)}")
