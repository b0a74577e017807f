"""Progress on a terminal, or in a CI log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from inkshield.core.progress import Advance

_QUIET_SECONDS = 1.0
_LOG_EVERY_SECONDS = 15.0


class ProgressDisplay:
    """A bar on a terminal and a line now and then elsewhere. Short work shows nothing."""

    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, markup=False, highlight=False)
        self._busy = False

    @contextmanager
    def __call__(self, label: str, total: int) -> Iterator[Advance]:
        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        work, shown_at, done = bar.add_task(label, total=total), time.monotonic(), 0
        outermost, self._busy = not self._busy, True

        def advance(units: int) -> None:
            nonlocal shown_at, done
            done += units
            bar.advance(work, units)
            waited = time.monotonic() - shown_at
            if not outermost or bar.live.is_started or done >= total:
                return
            if self._console.is_terminal and waited > _QUIET_SECONDS:
                self._console.line()  # pytest has left its own line unfinished
                bar.start()
            elif waited > _LOG_EVERY_SECONDS:
                self._console.print(f"\n{label}: {done:,} of {total:,}", end=" ")
                shown_at = time.monotonic()

        try:
            yield advance
        finally:
            self._busy = not outermost
            if bar.live.is_started:
                bar.stop()
