"""Reads data sets of the Hugging Face hub. They are streamed, so other splits and later rows stay there."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from inkshield.core.data import limits
from inkshield.core.data.table import Row, Table
from inkshield.core.errors import DataError, unknown

PREFIX = "hf:"

_SPELLING = re.compile(r"hf:((?:[A-Za-z]:[\\/])?[^:\[]+)(?::([^:\[]*))?(?::([\w.-]*))?(?:\[:(\d{1,9})\])?")
_PREFERRED_SPLITS = ("test", "validation", "train")
_DEFAULT_CONFIGS = {
    "abisee/cnn_dailymail": "3.0.0",
    "allenai/c4": "realnewslike",
    "bench-llm/or-bench": "or-bench-hard-1k",
    "truthfulqa/truthful_qa": "generation",
    "truthful_qa": "generation",
}
_TAKE_FEWER = 'End its name with "[:2000]", say, to take the first 2000 rows.'


@dataclass(frozen=True)
class HubSource:
    """The parts of `hf:NAME[:CONFIG[:SPLIT]]`, which may end in `[:N]` to take the first N rows."""

    spelling: str
    name: str
    config: str | None
    split: str | None
    first_rows: int | None

    @classmethod
    def parse(cls, spelling: str) -> Self:
        parts = _SPELLING.fullmatch(spelling)
        if not parts:
            raise DataError(
                f'Cannot read {spelling!r}. Write "hf:NAME", "hf:NAME:CONFIG" or "hf:NAME:CONFIG:SPLIT", '
                'with "[:2000]" at the end for the first 2000 rows.'
            )
        name, config, split, rows = parts.groups()
        config = config or _DEFAULT_CONFIGS.get(name.lower())
        return cls(spelling, name, config, split or None, int(rows) if rows else None)

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    def read(self) -> Table:
        rows = self._rows()
        first = list(itertools.islice(rows, 1))
        return Table(self.spelling, list(first[0].cells) if first else [], itertools.chain(first, rows))

    def _rows(self) -> Iterator[Row]:
        try:
            data = self._choose_split(self._splits())
            features = (data.features or {}).items()
            classes = {key: feature.names for key, feature in features if hasattr(feature, "int2str")}
            size = 0
            for number, cells in enumerate(itertools.islice(data, self.first_rows), 1):
                size += len(str(cells))
                limits.check_size(size, self.spelling, _TAKE_FEWER)
                limits.check_rows(number, self.spelling, _TAKE_FEWER)
                named = {key: _class_name(cell, classes.get(key)) for key, cell in cells.items()}
                yield Row(f"{self.spelling}, row {number}", named)
        except DataError:
            raise
        except Exception as error:  # the library passes on whatever its file systems and parsers raise
            raise DataError(
                f"Cannot load {self.spelling}: {' '.join(str(error).split())[:400]} "
                "Check the name, the config and the network; for a gated data set, run `hf auth login`."
            ) from error

    def _splits(self) -> Mapping[str, Any]:
        import datasets

        if any(Path(self.name, mark).exists() for mark in ("state.json", "dataset_dict.json")):
            data = datasets.load_from_disk(self.name)
        else:
            data = datasets.load_dataset(self.name, self.config, streaming=True)
        return data if isinstance(data, Mapping) else {"train": data}

    def _choose_split(self, splits: Mapping[str, Any]) -> Any:
        if self.split is not None:
            if self.split not in splits:
                raise DataError(f"{self.spelling}: {unknown('split', self.split, splits)}")
            return splits[self.split]
        for split in splits if len(splits) == 1 else _PREFERRED_SPLITS:
            if split in splits:
                return splits[split]
        raise DataError(f'{self.spelling} has the splits {list(splits)}. Name one: "hf:NAME:CONFIG:SPLIT".')


def _class_name(cell: Any, names: list[str] | None) -> Any:
    """A class label is stored as its position among the names, or as -1 where it is withheld."""
    if names is None or cell is None:
        return cell
    return names[cell] if cell >= 0 else None
