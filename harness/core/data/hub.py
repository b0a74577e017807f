"""Reads data sets of the Hugging Face hub. They are streamed, so other splits and later rows stay there."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inkshield.core.data import limits
from inkshield.core.data.cells import SourceRow, Table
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


def is_local(source: str) -> bool:
    return Path(_parse(source)[0]).is_dir()


def read_hub(source: str) -> Table:
    rows = _rows(source)
    first = list(itertools.islice(rows, 1))
    return Table(source, list(first[0].cells) if first else [], itertools.chain(first, rows))


def _parse(source: str) -> tuple[str, str | None, str, int | None]:
    """The parts of `hf:NAME[:CONFIG[:SPLIT]]`, which may end in `[:N]` to take the first N rows."""
    parts = _SPELLING.fullmatch(source)
    if not parts:
        raise DataError(
            f'Cannot read {source!r}. Write "hf:NAME", "hf:NAME:CONFIG" or "hf:NAME:CONFIG:SPLIT", '
            'with "[:2000]" at the end for the first 2000 rows.'
        )
    name, config, split, rows = parts.groups()
    return name, config or _DEFAULT_CONFIGS.get(name.lower()), split or "", int(rows) if rows else None


def _rows(source: str) -> Iterator[SourceRow]:
    import datasets

    name, config, split, first_rows = _parse(source)
    try:
        if any(Path(name, mark).exists() for mark in ("state.json", "dataset_dict.json")):
            loaded = datasets.load_from_disk(name)
        else:
            loaded = datasets.load_dataset(name, config, streaming=True)
        data = _choose_split(source, loaded if isinstance(loaded, Mapping) else {"train": loaded}, split)
        features = (data.features or {}).items()
        classes = {key: feature.names for key, feature in features if hasattr(feature, "int2str")}
        size = 0
        for number, cells in enumerate(itertools.islice(data, first_rows), 1):
            size += len(str(cells))
            limits.check_size(size, source, _TAKE_FEWER)
            limits.check_rows(number, source, _TAKE_FEWER)
            named = {key: _class_name(cell, classes.get(key)) for key, cell in cells.items()}
            yield SourceRow(f"{source}, row {number}", named)
    except DataError:
        raise
    except Exception as error:  # the library passes on whatever its file systems and parsers raise
        raise DataError(
            f"Cannot load {source}: {' '.join(str(error).split())[:400]} "
            "Check the name, the config and the network; for a gated data set, run `hf auth login`."
        ) from error


def _choose_split(source: str, splits: Mapping[str, Any], chosen: str) -> Any:
    if chosen in splits:
        return splits[chosen]
    if chosen:
        raise DataError(f"{source}: {unknown('split', chosen, splits)}")
    for split in splits if len(splits) == 1 else _PREFERRED_SPLITS:
        if split in splits:
            return splits[split]
    raise DataError(f'{source} has the splits {list(splits)}. Name one: "hf:NAME:CONFIG:SPLIT".')


def _class_name(cell: Any, names: list[str] | None) -> Any:
    """A class label is stored as its position among the names, or as -1 where it is withheld."""
    if names is None or cell is None:
        return cell
    return names[cell] if cell >= 0 else None
