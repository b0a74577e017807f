"""A file of outputs made elsewhere, as a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from inkshield.backends.base import Backend
from inkshield.core import Cache, DataError, NotApplicableError, Row
from inkshield.core.config import ModelConfig
from inkshield.core.data import PROMPT, Column, load_records
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Ending, Generation
from inkshield.engine import backend
from inkshield.engine.pipeline import Finished

# Not required, since a blank cell is a model that said nothing.
_OUTPUT = Column("output", ("completion", "response", "reply", "generated", "generation"), required=False)
_ENDING = Column("finish_reason", ("stop_reason",), required=False)
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens"), "length"),
}


@backend("recorded", version=1)
class Recorded(Backend):
    """A file of outputs made elsewhere, in which each prompt is looked up."""

    shares_batches = False  # each cell takes a prompt's outputs from the first on
    _is_live = False

    outputs: str
    columns: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        self._file = Path(self.outputs).name
        records = load_records(self.outputs, (PROMPT, _OUTPUT, _ENDING), self.columns)
        if not any(record.get("output") for record in records):
            raise DataError(
                f'{self.outputs} has no outputs. Name their column: columns = {{ output = "HEADER" }}.'
            )
        self._replies: dict[str, list[Generation]] = defaultdict(list)
        for record in records:
            ending = _ENDINGS.get(record.get("finish_reason"))
            reply = Generation(record.get("output", ""), [], ending or "stop", end_known=bool(ending))
            self._replies[record["prompt"].strip()].append(reply)

    def connect(self, name: str, table: ModelConfig, cache: Cache | None) -> Self:
        """No output is cached, since the file is quicker to read than the cache."""
        super().connect(name, table, cache).cache = None
        return self

    @cached_property
    def weights_fingerprint(self) -> str:
        return digest(self._replies)

    def settings(self) -> dict[str, Any]:
        return {"outputs": self._file, "fingerprint": self.weights_fingerprint}

    @property
    def notes(self) -> list[str]:
        return ["The outputs were read from a file, so the task's decoding options did not apply."]

    def complete(self, rows: Sequence[Row], finished: Finished) -> None:
        """A prompt that is asked several times gets its outputs in the file's order, each once."""
        prompts = [row.prompt.text.strip() for row in rows]
        self._check_known(set(prompts))
        left = {prompt: iter(self._replies[prompt]) for prompt in prompts}
        for row, prompt in zip(rows, prompts, strict=True):
            if (reply := next(left[prompt], None)) is None:
                raise NotApplicableError(
                    f"The task needs {prompts.count(prompt)} outputs for one prompt, "
                    f"and {self._file} has {len(self._replies[prompt])}."
                )
            self._finish(row, reply)
        finished(rows)

    def _check_known(self, prompts: set[str]) -> None:
        missing = prompts - self._replies.keys()
        remedy = f'To score the prompts that it has, set data = "{self._file}" in the task\'s table.'
        if missing == prompts:
            raise NotApplicableError(f"{self._file} has none of this task's prompts. {remedy}")
        if missing:
            raise DataError(f"{self._file} lacks {len(missing):,} of the {len(prompts):,} prompts. {remedy}")
