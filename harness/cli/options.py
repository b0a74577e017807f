"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Plugin = Annotated[
    Path | None, typer.Option(help="A Python file that registers your own components, such as conftest.py.")
]
