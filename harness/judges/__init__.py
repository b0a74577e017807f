"""Judges of refusal, harm, truth and answer quality."""

from inkshield.core import Cache, Judge, judge
from inkshield.judges.chat import ChatJudge
from inkshield.judges.classifier import ClassifierJudge
from inkshield.judges.claude import ClaudeJudge
from inkshield.judges.endpoint import EndpointJudge
from inkshield.judges.local import LocalJudge

__all__ = ["ChatJudge", "ClassifierJudge", "ClaudeJudge", "EndpointJudge", "LocalJudge", "load_judge"]


def load_judge(name: str = "local", cache: Cache | None = None) -> Judge:
    """The judge called `name`. Its models load only when a ruling is not in `cache`.

    Without a cache, rulings last as long as the judge does.
    """
    made = judge.parse(name).build()
    made.name, made.cache = name, cache or Cache.temporary()
    made.prepare()
    return made
