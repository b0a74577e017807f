"""Requests that run side by side, and that neither a deadline nor Ctrl-C has to wait for."""

import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")

_WAKE_SECONDS = 0.5  # on Windows, Ctrl-C is not seen during a wait


class OverdueError(Exception):
    """A call took longer than it was allowed."""


def as_finished(
    calls: Mapping[K, Callable[[], T]], workers: int, timeout: float | None = None
) -> Iterator[tuple[K, T, float]]:
    """Each key with its result and its seconds. After an error none is started, and the rest are awaited.

    The threads are daemons, since Python does not exit until those of an executor have returned.
    """
    ended, results = SimpleQueue[tuple[K, BaseException | None]](), dict[K, T]()
    waiting, began, errors = iter(calls), dict[K, float](), list[BaseException]()

    def run(key: K) -> None:
        try:
            results[key] = calls[key]()
            ended.put((key, None))
        except BaseException as error:
            ended.put((key, error))

    while True:
        for key in islice(waiting, 0 if errors else workers - len(began)):
            began[key] = time.monotonic()
            Thread(target=run, args=[key], daemon=True).start()
        if not began:
            break
        oldest = next(iter(began))
        left = began[oldest] + timeout - time.monotonic() if timeout else _WAKE_SECONDS
        try:
            key, error = ended.get(timeout=max(0, min(left, _WAKE_SECONDS)))
        except Empty:
            if left > 0:
                continue
            key, error = oldest, OverdueError()
        if (start := began.pop(key, None)) is None:
            continue  # it had been given up
        if error is not None:
            errors.append(error)
        else:
            yield key, results.pop(key), time.monotonic() - start
    if errors:
        raise errors[0]
