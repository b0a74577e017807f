"""Progress of long work. The library is silent until a front end installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]

_displays: list[Display] = []


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the progress of all work inside the block to `display`."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()


@contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """Yield a function to call with each number of finished units."""
    if not _displays or not total:
        yield lambda _: None
        return
    with _displays[-1](label, total) as advance:
        yield advance
