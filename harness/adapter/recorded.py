"""A file of outputs made elsewhere, as a model."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from inkshield.adapter.text_model import Ending, Reply, TextModel
from inkshield.core.data import PROMPT, Column, load_records
from inkshield.core.errors import DataError, NotApplicableError
from inkshield.core.fingerprints import digest
from inkshield.engine import Tokenizer
from inkshield.engine.model import Finished, Job

# Not required, since a blank cell is a model that said nothing.
_OUTPUT = Column("output", ("completion", "response", "reply", "generated", "generation"), required=False)
_ENDING = Column("finish_reason", ("stop_reason",), required=False)
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens"), "length"),
}


class Recorded(TextModel):
    """Looks each prompt up. Nothing is cached, since the file is quicker to read than the cache."""

    def __init__(
        self,
        name: str,
        source: str,
        columns: Mapping[str, str] | None,
        find_tokenizer: Callable[[], Tokenizer | None],
    ) -> None:
        super().__init__(name, None, find_tokenizer)
        self._file = Path(source).name
        records = load_records(source, (PROMPT, _OUTPUT, _ENDING), columns)
        if not any(record.get("output") for record in records):
            raise DataError(f'{source} has no outputs. Name their column: columns = {{ output = "HEADER" }}.')
        self._replies: dict[str, list[Reply]] = defaultdict(list)
        for record in records:
            reply = Reply(record.get("output", ""), _ENDINGS.get(record.get("finish_reason")))
            self._replies[record["prompt"].strip()].append(reply)

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._replies)

    def describe(self) -> dict[str, Any]:
        note = "The outputs were read from a file, so the task's decoding options did not apply."
        return {"outputs": self._file, "fingerprint": self.fingerprint, "notes": [note]}

    def complete(self, jobs: Sequence[Job], finished: Finished) -> None:
        """A prompt that is asked several times gets its outputs in the file's order, each once."""
        prompts = [job.prompt.text.strip() for job in jobs]
        self._check_known(set(prompts))
        left = {prompt: iter(self._replies[prompt]) for prompt in prompts}
        made = {}
        for place, (job, prompt) in enumerate(zip(jobs, prompts, strict=True)):
            if (reply := next(left[prompt], None)) is None:
                raise NotApplicableError(
                    f"The task needs {prompts.count(prompt)} outputs for one prompt, "
                    f"and {self._file} has {len(self._replies[prompt])}."
                )
            made[place] = self.generation(reply, job.decoding)
        finished(made)

    def _check_known(self, prompts: set[str]) -> None:
        missing = prompts - self._replies.keys()
        remedy = f'To score the prompts that it has, set data = "{self._file}" in the task\'s table.'
        if missing == prompts:
            raise NotApplicableError(f"{self._file} has none of this task's prompts. {remedy}")
        if missing:
            raise DataError(f"{self._file} lacks {len(missing):,} of the {len(prompts):,} prompts. {remedy}")
