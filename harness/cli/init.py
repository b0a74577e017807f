"""`inkshield init`."""

import json
import re
import shlex
import textwrap
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urlsplit

import typer

from inkshield.core.errors import ConfigError, unknown

_TEMPLATES = Path(__file__).with_name("templates")
_WORKFLOW = Path(".github/workflows/inkshield.yml")
# By URL only. inkshield is not on PyPI, where anyone could publish something else under its name.
_REQUIRED = re.compile(r"^\s*(inkshield\s*(\[[^]]*])?\s*@|[^#\s]*://[^#\s]*#egg=inkshield\b)", re.I | re.M)
_PLAIN = re.compile(r"[\w .:/@+%=#~-]+")
_NO_SOURCE = (
    f"Say where to install inkshield from: edit the step 'Install inkshield' of {_WORKFLOW.as_posix()}."
)


def init(
    folder: Annotated[Path, typer.Argument(help="The project's root folder.")] = Path(),
    paper: Annotated[
        str | None,
        typer.Option(help="Write only a config: the protocol of trgof, mcl, copyshield or alignment."),
    ] = None,
) -> None:
    """Write a commented inkshield.toml and a GitHub Actions workflow. No file is overwritten."""
    from inkshield.reports.files import write_whole

    papers = {template.stem: template for template in (_TEMPLATES / "papers").glob("*.toml")}
    if paper is not None and paper.lower() not in papers:
        raise ConfigError(unknown("paper", paper, papers))
    config, workflow = folder / "inkshield.toml", folder / _WORKFLOW
    if config.exists() and (paper or workflow.exists()):
        raise ConfigError(f"{config} exists already. Move it away, or give another folder.")
    template = papers[paper.lower()] if paper else _TEMPLATES / "inkshield.toml"
    texts = {config: template.read_text(encoding="utf-8")}
    source = None if paper else _pip_arguments(folder)
    if not paper:
        texts[workflow] = _workflow(source)
    for path, text in texts.items():
        if path.exists():
            print(f"Kept {path}")
            continue
        print(f"Wrote {write_whole(path, text)}")
        if path == workflow and source is None:
            print(f"The workflow cannot run yet, as this copy is not from a remote git URL. {_NO_SOURCE}")
    print("Run it with: pytest --inkshield")
    if not paper:
        print("Then save a baseline for CI, and commit it: pytest --inkshield-save=inkshield-baseline.json")


def _workflow(source: list[str] | None) -> str:
    commands = (
        [
            "pip install torch --index-url https://download.pytorch.org/whl/cpu",
            shlex.join(["pip", "install", *source]),
        ]
        if source
        else [
            "# inkshield is not on PyPI, so never install it by name alone. Replace echo and exit with:",
            "#   pip install torch --index-url https://download.pytorch.org/whl/cpu",
            '#   pip install "inkshield @ git+URL@COMMIT"',
            f'echo "::error::{_NO_SOURCE}"',
            "exit 1",
        ]
    )
    template = (_TEMPLATES / "workflow.yml").read_text(encoding="utf-8")
    return template.replace("INSTALL", textwrap.indent("\n".join(commands), " " * 10).lstrip())


def _pip_arguments(folder: Path) -> list[str] | None:
    """pip's arguments that install inkshield elsewhere: as the project says, or as this copy came."""
    for file in sorted(folder.glob("requirements*.txt")):
        if _PLAIN.fullmatch(file.name) and _REQUIRED.search(file.read_text("utf-8-sig", errors="replace")):
            return ["-r", file.name]
    origin = json.loads(distribution("inkshield").read_text("direct_url.json") or "{}")
    url, vcs = urlsplit(origin.get("url", "")), origin.get("vcs_info", {})
    if vcs.get("vcs") == "git" and url.scheme in ("https", "ssh"):
        # Whatever stands before the host may be a token.
        host = ("git@" if url.scheme == "ssh" else "") + url.netloc.rpartition("@")[2]
        inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        requirement = f"inkshield @ git+{url.scheme}://{host}{url.path}@{vcs['commit_id']}{inside}"
    elif url.scheme == "file" and (path := Path(unquote(url.path))).is_relative_to(folder.resolve()):
        requirement = f"./{path.relative_to(folder.resolve()).as_posix()}"
    else:
        return None
    return [requirement] if _PLAIN.fullmatch(requirement) else None
