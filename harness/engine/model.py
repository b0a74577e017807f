"""What every back end offers."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from inkshield.core import Cache, Component, Decoding, Generation, Model, Prompt, Stack, Tokenizer
from inkshield.core.defenses import Defense, Row
from inkshield.core.errors import ConfigError, NotApplicableError
from inkshield.core.fingerprints import digest
from inkshield.core.progress import progress
from inkshield.core.registry import Registry
from inkshield.core.tasks import Request
from inkshield.engine.pipeline import Finished, Round


class LanguageModel(Component):
    """Nothing heavy is loaded until a completion is missing from the cache."""

    _kind = "backend"

    name: str
    cache: Cache | None
    shares_batches: ClassVar[bool] = True
    """Whether the rows of several cells may be completed in one call."""

    @property
    @abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @abstractmethod
    def complete(self, rows: Sequence[Row], finished: Finished) -> None:
        """Give every row its generation, with no cache."""

    @property
    def network(self) -> Any:
        raise needs_weights(self)

    def with_adapter(self, adapter: str | Path) -> "LanguageModel":
        raise needs_weights(self)

    @property
    def weights_fingerprint(self) -> str | None:
        """A hash of what the outputs come from, if that can be seen."""
        return None

    @property
    def notes(self) -> list[str]:
        """What the reader of any of its cells should know."""
        return []

    def release(self) -> None:
        """Free the weights. They load again if they are needed."""

    def _scope(self) -> object:
        """The model's part of a cache key."""
        return self.identity

    @property
    def _prefix(self) -> str:
        """What the cache keys of its outputs start with, if they may have to be deleted together."""
        return ""

    def fill(self, rows: Sequence[Row]) -> None:
        """Complete the rows that the cache lacks. Each is saved as it ends, so an interrupted run resumes."""
        keys = self._cache_keys(rows)
        saved = self.cache.get(keys.values()) if self.cache else {}
        alike: dict[str, list[Row]] = defaultdict(list)
        for row, key in keys.items():
            if key in saved:
                row.generation = Generation(**saved[key])
            else:
                alike[key].append(row)
        if not alike:
            return
        with progress(f"Generating with {self.name}", len(alike)) as advance:

            def finished(ended: Sequence[Row]) -> None:
                if self.cache:
                    self.cache.put({keys[row]: _saved(row.generation) for row in ended})
                for row in ended:
                    for twin in alike[keys[row]]:
                        twin.generation = row.generation
                advance(len(ended))

            self.complete([first for first, *_ in alike.values()], finished)

    def _cache_keys(self, rows: Sequence[Row]) -> dict[Row, str]:
        distinct = {id(part): part for row in rows for part in row.defenses}
        # With no cache a key only has to tell this call's rows apart.
        prefix, scope = (self._prefix, digest(self._scope())) if self.cache else ("", None)
        prints = {at: part.identity.fingerprint if self.cache else at for at, part in distinct.items()}
        return {
            row: prefix
            + digest(scope, row.prompt, row.decoding, row.stream, [prints[id(p)] for p in row.defenses])
            for row in rows
        }

    def generate(
        self,
        prompts: Sequence[str],
        defense: Defense | Sequence[Defense] | Stack | None = None,
        *,
        seed: int = 0,
        chat: bool = True,
        stop: Sequence[str] = (),
        **decoding: Any,
    ) -> list[Generation]:
        """Complete each prompt. `decoding` takes the fields of `Decoding`, such as `max_new_tokens`.

        A completion's randomness comes from the seed and its prompt, not from the batch or the order.
        A prompt that is given several times gets a fresh sample each time.
        """
        if isinstance(prompts, str):
            raise ConfigError("generate() takes a list of prompts. For one, write generate([prompt]).")
        how = Decoding(stop=(stop,) if isinstance(stop, str) else tuple(stop), **decoding)
        stack, seen, asked = Stack.of(defense), Counter[str](), []
        for text in prompts:
            asked.append((stack, Request(Prompt(text, chat), how), (seed, text, seen[text])))
            seen[text] += 1
        return Round(self, asked).generations()


backend = Registry(LanguageModel)


def needs_weights(model: Model) -> NotApplicableError:
    return NotApplicableError(f"This needs the weights of {model.name}, which are not in this process.")


def _saved(generation: Generation | None) -> dict[str, Any]:
    return {name: value for name, value in vars(generation).items() if name != "candidates"}
