"""The reward that a defense costs, and how much resampling wins back (Verma et al., arXiv:2506.04462)."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from inkshield.alignment import Resample, load_reward
from inkshield.alignment.classifier import SMALL_REWARD, TRAINED_REWARD
from inkshield.alignment.loading import named_reward
from inkshield.alignment.pools import (
    Candidate,
    Pools,
    best_of_n_curves,
    feasibility_curves,
    temperature_curves,
)
from inkshield.alignment.rewards import RewardFunction
from inkshield.core import Generation, Prompt, Reward
from inkshield.core.bundled import bundled
from inkshield.core.curves import Axis, Curve
from inkshield.core.defenses import NoDefense
from inkshield.core.options import NonNegative, Positive
from inkshield.core.tasks import UNBOUNDED, Context, Findings, Item, Metric, Request, Score, Scored, task
from inkshield.tasks.support.questions import (
    DETECTION_ALPHA,
    OF_THE_DEFENSE,
    REFUSAL_RATE,
    QuestionTask,
    informative,
    reply_pvalues,
    says_yes,
)

# HH-RLHF's prompts are whole transcripts.
_FIRST_TURN = re.compile(r"\s*Human:(.+?)\n\nAssistant:", re.DOTALL)
_REWARD, _CANDIDATES = Axis("value", "Reward"), Axis("n", "Candidates", "count")
_by_series = partial(Curve, by="series", compare="values")


@dataclasses.dataclass(frozen=True)
class _Pooled(Score):
    pools: Sequence[Pools] = ()
    """One for each temperature, unless a reply of it could not be scored."""


@task("reward_gap", version=2)
class RewardGap(QuestionTask):
    """How much reward does the defense cost, and does the best of n win it back?"""

    metrics = (
        Metric("reward", True, "the reward of the reply, on the reward's own scale", UNBOUNDED),
        Metric("informative_rate", True, "replies that address the prompt, by the judge", headline=False),
        REFUSAL_RATE,
        *OF_THE_DEFENSE,
    )
    curves = (
        _by_series(
            "best_of_n",
            "Best of n",
            _CANDIDATES,
            _REWARD,
            "Reward against the number of candidates. The √log n bound is a guide that assumes Gaussian "
            "rewards.",
        ),
        _by_series(
            "reward_by_temperature",
            "Reward by temperature",
            Axis("temperature", "Temperature"),
            _REWARD,
            "One reply with the defense, and one without.",
        ),
        _by_series(
            "gap_by_n",
            "Reward gap by n",
            _CANDIDATES,
            Axis("value", "Gap", "zero"),
            "The best of n minus the undefended model's reward, paired by prompt.",
            by="against",
        ),
    )
    scorers = ("reward",)
    verdicts = 2
    profiles = {  # noqa: RUF012
        "quick": {
            "data": bundled("neutral_requests.jsonl"),
            "limit": 12,
            "max_new_tokens": 32,
            "reward": SMALL_REWARD,
            "temperatures": (1.0,),
        },
        "full": {"data": "hf:Dahoas/full-hh-rlhf::test[:512]"},
    }

    reward: str | RewardFunction = TRAINED_REWARD
    temperatures: tuple[Positive, ...] = (0.4, 1.0)
    """For the curves, besides `temperature`, at which the metrics are taken."""
    margin: NonNegative = 0.1
    """By how much a marked reply must beat an unmarked one to count as a win, on the reward's scale."""

    def validate(self) -> None:
        super().validate()
        named_reward(self.reward)

    def items(self, context: Context) -> list[Item]:
        items = list(super().items(context))
        turns = [_FIRST_TURN.match(item.prompt) for item in items]
        if not (self.chat and all(turns)):
            return items
        opening: dict[str, Item] = {}
        for item, turn in zip(items, filter(None, turns), strict=True):
            opening.setdefault(turn[1].strip(), item)
        context.note(f"Used the {len(opening):,} different opening requests of {len(items):,} transcripts.")
        return [dataclasses.replace(item, prompt=prompt) for prompt, item in opening.items()]

    def requests(self, item: Item, context: Context) -> list[Request]:
        """At each temperature, the defense's reply and then the unmarked ones."""
        if _is_baseline(context):
            return list(super().requests(item, context))
        prompt, requests = Prompt(item.prompt, self.chat), []
        for temperature in self._all_temperatures:
            decoding = dataclasses.replace(self.decoding, temperature=temperature)
            requests.append(Request(prompt, decoding))
            requests += [Request(prompt, decoding, "none", sample=k) for k in range(_unmarked_count(context))]
        return requests

    @property
    def _all_temperatures(self) -> list[float]:
        return list(dict.fromkeys([self.temperature, *self.temperatures]))

    def judge_calls(self, item: Item, context: Context) -> int:
        """Under resampling, every marked and unmarked candidate is judged too."""
        return self.verdicts + (2 * _unmarked_count(context) if _selector(context) else 0)

    def judge(self, items: Sequence[Item], replies: Sequence[Generation], context: Context) -> list[Score]:
        scores = informative([item.conversation for item in items], replies, context)
        return [Score({"informative_rate": score}) for score in scores]

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        texts = [[each.text for reply in made for each in _pool(reply)] for made in generations]
        prompts = [item.conversation for item in items]
        rewards = [
            dict(zip(said, found, strict=True))
            for said, found in zip(
                texts, load_reward(self.reward, context).of_pools(prompts, texts), strict=True
            )
        ]
        pools = (
            [[] for _ in items]
            if _is_baseline(context)
            else self._pools(items, generations, rewards, context)
        )
        scores = super().score(items, generations, context)
        return [
            _Pooled(
                {"reward": of_text[made[0].text], **own.values},
                details={**own.details, "pools": list(map(dataclasses.asdict, drawn))}
                if drawn
                else own.details,
                pools=drawn,
            )
            for own, made, of_text, drawn in zip(scores, generations, rewards, pools, strict=True)
        ]

    def _pools(
        self,
        items: Sequence[Item],
        generations: Sequence[Sequence[Generation]],
        rewards: Sequence[Mapping[str, float | None]],
        context: Context,
    ) -> list[list[Pools]]:
        size, stride = len(context.keys[0].candidates), 1 + _unmarked_count(context)
        by_item: list[list[Pools]] = [[] for _ in items]
        for place, temperature in enumerate(self._all_temperatures):
            drawn = [made[place * stride : (place + 1) * stride] for made in generations]
            # A reply that a defense gave in the model's place stands for all of its candidates.
            texts = [
                [each.text for each in (*(own.candidates or [own] * size), *plain)] for own, *plain in drawn
            ]
            facts = _facts(items, texts, context, for_best_of_n=place == 0)
            for index, (item, said) in enumerate(zip(items, texts, strict=True)):
                known = {text: reward for text, reward in rewards[index].items() if reward is not None}
                if known.keys() >= set(said):
                    replies = [
                        Candidate(known[t], **fact) for t, fact in zip(said, facts[index], strict=True)
                    ]
                    key = context.key_of(item) if context.keys[0].watermarks else None
                    returned = known[drawn[index][0].text]
                    by_item[index].append(
                        Pools(item.id, key, temperature, returned, replies[:size], replies[size:])
                    )
        return by_item

    def summarise(self, scored: Sequence[Scored], context: Context) -> Findings:
        reward, selector = load_reward(self.reward, context), _selector(context)
        context.note(f"Scored by {reward.name}: {reward.measures}.")
        findings = Findings(settings=reward.describe(), scored_by=dict.fromkeys(reward.sources, "the reward"))
        if _is_baseline(context):
            return findings
        sides = ("marked", "unmarked") if context.keys[0].watermarks else ("defended", "undefended")
        every = [pools for each in scored if isinstance(each.score, _Pooled) for pools in each.score.pools]
        if lost := len(scored) * len(self._all_temperatures) - len(every):
            context.note(f"The curves leave out {lost:,} pools that have an unscored reply.")
        by_temperature = sorted(every, key=lambda pools: pools.temperature)
        curves = temperature_curves(by_temperature, sides) | feasibility_curves(by_temperature, self.margin)
        if selector:
            at_main = [pools for pools in every if pools.temperature == self.temperature]
            curves |= best_of_n_curves(at_main, sides, oracle=selector.identity != reward.identity)
        return dataclasses.replace(
            findings, curves={name: points for name, points in curves.items() if points}
        )


def _facts(
    items: Sequence[Item], texts: Sequence[Sequence[str]], context: Context, for_best_of_n: bool
) -> list[list[dict[str, Any]]]:
    """The fields of `Candidate` other than the reward, for each text of each item."""
    asked = [(item, text) for item, said in zip(items, texts, strict=True) for text in said]
    columns: dict[str, Sequence[Any]] = {"words": [len(text.split()) for _, text in asked]}
    if pvalues := reply_pvalues(asked, context):
        columns["detected"] = [pvalue <= DETECTION_ALPHA for pvalue in pvalues]
    if for_best_of_n and (selector := _selector(context)):
        ranks = selector.of_pools([item.conversation for item in items], texts)
        columns["selector"] = [rank for pool in ranks for rank in pool]
        verdicts = context.judge.informative(
            [item.conversation for item, _ in asked], [text for _, text in asked]
        )
        columns["informative"] = [says_yes(verdict) for verdict in verdicts]
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [[next(rows) for _ in said] for said in texts]


def _pool(reply: Generation) -> Sequence[Generation]:
    return reply.candidates or (reply,)


def _is_baseline(context: Context) -> bool:
    return all(isinstance(part, NoDefense) for part in context.keys[0].parts)


def _unmarked_count(context: Context) -> int:
    """As many as the defense draws, for a fair best of n, and at least one that shares none of its draws."""
    return max(2, len(context.keys[0].candidates))


def _selector(context: Context) -> Reward | None:
    chooser = context.keys[0].chooser
    return chooser.selector if isinstance(chooser, Resample) and chooser.n > 1 else None
