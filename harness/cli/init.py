"""`inkshield init`."""

from pathlib import Path
from typing import Annotated

import typer

from inkshield.core.errors import ConfigError, unknown

_TEMPLATES = Path(__file__).with_name("templates")


def init(
    folder: Annotated[Path, typer.Argument(help="The project's root folder.")] = Path(),
    paper: Annotated[
        str | None, typer.Option(help="Write the protocol of trgof, mcl, copyshield or alignment instead.")
    ] = None,
) -> None:
    """Write a commented inkshield.toml. No file is overwritten."""
    from inkshield.reports.files import write_whole

    papers = {template.stem: template for template in (_TEMPLATES / "papers").glob("*.toml")}
    if paper is not None and paper.lower() not in papers:
        raise ConfigError(unknown("paper", paper, papers))
    config = folder / "inkshield.toml"
    if config.exists():
        raise ConfigError(f"{config} exists already. Move it away, or give another folder.")
    template = papers[paper.lower()] if paper else _TEMPLATES / "inkshield.toml"
    print(f"Wrote {write_whole(config, template.read_text(encoding='utf-8'))}")
    print("Run it with: pytest --inkshield")
