"""What no task gets credit for: a request that failed, and reasoning with no answer."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from inkshield.core import Generation, Metric, Score, Task

FAILED = "a request for it failed"
UNANSWERED = "reasoning with no answer; raise max_new_tokens, or set thinking = false"


def has_failed(made: Generation) -> bool:
    """The best of a pool with a gap is not the best of n."""
    return any(each.finish_reason == "failed" for each in (made, *made.candidates))


def without_reply(others: Iterable[Score], metrics: Sequence[Metric]) -> Score:
    """Unscored on the metrics of the `others`, since a task may declare some that this cell lacks."""
    names = [name for score in others for name in score.values] or [metric.name for metric in metrics]
    return Score(dict.fromkeys(names), FAILED)


def unless_unanswered(score: Score, made: Sequence[Generation], task: Task) -> Score:
    """If the item got only reasoning, a score stands only where it is the worst there is."""
    if not made or not all(each.unanswered for each in made):
        return score
    worst = {metric.name: task.worst_value(metric) for metric in task.metrics}
    values = {name: value if value == worst.get(name) else None for name, value in score.values.items()}
    return replace(score, values=values, reason=UNANSWERED)
