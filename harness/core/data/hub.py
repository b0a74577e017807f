"""Reads data sets of the Hugging Face hub, named `hf:NAME[:CONFIG[:SPLIT]]`."""

from inkshield.core.data.columns import Layout
from inkshield.core.data.table import Table
from inkshield.core.errors import DataError

PREFIX = "hf:"


def read_hub(source: str, layout: Layout) -> Table:
    raise DataError(f"{source}: hub data sets cannot be read yet.")
