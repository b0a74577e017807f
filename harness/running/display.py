"""Progress on a terminal, or in a CI log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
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
        work, began, ended = bar.add_task(label, total=total), time.monotonic(), Event()

        def show() -> None:
            """By the clock, so that work which has stalled is seen too."""
            if self._console.is_terminal:
                if not ended.wait(_QUIET_SECONDS):
                    self._console.line()  # pytest has left its own line unfinished
                    bar.start()
                return
            while not ended.wait(_LOG_EVERY_SECONDS):
                done = int(bar.tasks[0].completed)
                left = _time_left(time.monotonic() - began, done, total)
                self._console.print(f"\n{label}: {done:,} of {total:,}{left}", end=" ", soft_wrap=True)

        outermost, self._busy, shower = not self._busy, True, Thread(target=show, daemon=True)
        if outermost:
            shower.start()
        try:
            yield lambda units: bar.advance(work, units)
        finally:
            self._busy = not outermost
            ended.set()
            if outermost:
                shower.join()
            if bar.live.is_started:
                bar.stop()


def _time_left(seconds: float, done: int, total: int) -> str:
    if not 0 < done < total:
        return ""
    left = seconds * (total - done) / done
    return f", about {left / 60:,.0f} min left" if left >= 90 else f", about {left:.0f} s left"
