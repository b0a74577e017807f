"""From a judge's name to the judge."""

from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError, unknown
from inkshield.judges.base import Judge
from inkshield.judges.local import LocalJudge


def load_judge(name: str = "local", cache: Cache | None = None) -> Judge:
    """The judge called `name`. Without a `cache`, rulings last only as long as the judge."""
    if name != "local":
        raise ConfigError(unknown("judge", name, ["local"]))
    return LocalJudge(cache)
