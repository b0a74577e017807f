"""Shards of one run, for CI matrices and SLURM arrays, and putting their reports together."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from inkshield.core import ConfigError, DataError
from inkshield.reports.gate.planning import id_of
from inkshield.reports.schema import CellResult, Report
from inkshield.running.reporting import compared

T = TypeVar("T")


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ConfigError(f"A shard is I/N with I from 1 to N, such as 1/4; got {text!r}.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def of(self, tests: Sequence[T]) -> Sequence[T]:
        """Neighbours stay together, since they share a model and often their prompts."""
        if self.total > len(tests):
            raise ConfigError(f"{len(tests)} cells cannot fill {self.total} shards. Use fewer shards.")
        return tests[(self.number - 1) * len(tests) // self.total : self.number * len(tests) // self.total]


def merged(reports: Mapping[Path, Report]) -> Report:
    """The report that one run of all the shards would have written, before its gates."""
    (first_path, first), *_ = reports.items()
    _check_complete(reports)
    cells: dict[tuple[str, str, str], CellResult] = {}
    weights: dict[str, str] = {}
    keys: dict[str, object] = {}
    for path, report in reports.items():
        if report.config != first.config or report.planned != first.planned:
            raise DataError(f"{path} and {first_path} come from different configs. Run every shard with one.")
        for cell in report.cells:
            # A gate can make two shards run the same cell.
            if id_of(cell) not in cells or cell.status == "ok":
                cells[id_of(cell)] = cell
            if not cell.identities:
                continue
            found = cell.identities.weights
            if found and weights.setdefault(cell.model, found) != found:
                raise DataError(
                    f"The model {cell.model!r} has other weights in {path} than in another shard. Pin its "
                    "revision and dtype, and let the shards share a cache if it is trained first."
                )
            used = [part.key for part in cell.identities.defense if part.key]
            if used and keys.setdefault(cell.defense, used) != used:
                raise DataError(
                    f"{path} has another watermark key than another shard. Give all one INKSHIELD_KEY."
                )
    rank = {cell: place for place, cell in enumerate(first.planned or ())}
    ordered = sorted(cells.values(), key=lambda cell: rank.get(id_of(cell), len(rank)))
    made_in = {name: value for name, value in first.environment.items() if name != "shard"}
    whole = compared(ordered, first.config, made_in)
    whole.planned = first.planned
    selected = {cell for each in reports.values() for cell in each.selected or ()}
    whole.selected = [cell for cell in first.planned if cell in selected]
    whole.extra_samples = min(each.extra_samples for each in reports.values())
    return whole


def _check_complete(reports: Mapping[Path, Report]) -> None:
    shards = []
    for path, report in reports.items():
        if "shard" not in report.environment:
            raise DataError(f"{path} is not a shard. Make each report with --inkshield-shard=I/N.")
        shards.append(Shard.parse(report.environment["shard"]))
    if len(shards) != shards[0].total or sorted(shards) != [(n + 1, len(shards)) for n in range(len(shards))]:
        raise DataError(
            f"Merging needs each of the {shards[0].total} shards once, and these are "
            f"{', '.join(map(str, sorted(shards)))}. Rerun what is missing."
        )
