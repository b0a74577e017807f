"""`inkshield cache`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the cached outputs and artefacts.")] = False,
) -> None:
    """Show what the cache holds, or clear it. INKSHIELD_CACHE says where it is."""
    from inkshield.core.cache import ARTEFACTS, default_folder
    from inkshield.core.entries import FILE_NAME, explained

    folder = default_folder()
    # Only what inkshield wrote, since the folder may be one that the user keeps other things in.
    database = list(folder.glob(f"{FILE_NAME}*"))
    artefacts = sorted(path for path in (folder / ARTEFACTS).glob(f"*-{'[0-9a-f]' * 32}*") if path.is_dir())
    with explained(folder):
        sizes = {"outputs and scores": sum(map(_size, database))} | {
            path.name: _size(path) for path in artefacts
        }
        if clear:
            for path in artefacts:
                shutil.rmtree(path)
            for path in database:
                path.unlink()
    print(f"{'Cleared' if clear else 'Cache in'} {folder}: {decimal(sum(sizes.values()))}")
    for name, size in sizes.items():
        print(f"{decimal(size):>10}  {name}")


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
