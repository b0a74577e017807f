"""What `--inkshield-save` writes."""

from pathlib import Path

from inkshield.core import DataError
from inkshield.reports.alignment import guards
from inkshield.reports.files import read_report
from inkshield.reports.gate.planning import id_of
from inkshield.reports.schema import Report
from inkshield.reports.sharing import shared


def as_baseline(report: Report, path: Path, narrowed: bool, limited: bool) -> Report:
    """The report without its texts. A run of only some cells keeps the others that `path` has.

    `narrowed` and `limited` say that the command line chose the models or defenses, or the number of items.
    """
    new = {id_of(cell): cell for cell in report.cells}
    partial = narrowed or not new.keys() >= set(report.planned)
    if not (partial or limited) or not path.exists():
        return shared(report)
    old = {id_of(cell): cell for cell in read_report(path).cells}
    for name, cell in new.items():
        then, now = (len(each.item_ids) for each in (old.get(name, cell), cell))
        if limited and now < then:
            raise DataError(
                f"{path} has {then:,} items of {cell.name}, and --inkshield-limit would leave {now:,}, so it "
                "was not saved. Run with no limit, set `limit` in the config, or save to another file."
            )
    cells = list((old | new if partial else new).values())
    selected = [id_of(cell) for cell in cells if cell.status != "not_applicable"]
    whole = {"cells": cells, "guards": guards(cells), "selected": selected}
    return shared(report.model_copy(update=whole))
