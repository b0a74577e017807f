"""Decoding on a Ray cluster. Planning, the cache, training and scoring stay in this process."""

import contextlib
import logging
import math
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from unittest import mock

from inkshield.core import ConfigError, Generation, InkshieldError, ModelError, Row
from inkshield.core.private import installing, private
from inkshield.engine import LocalModel
from inkshield.engine.pipeline import Finished

LOCAL = "local"
_MOST_ROWS_A_SHARD = 256  # what a lost worker or an interruption can cost
_MOST_CPUS_A_REPLICA = 8
_RETRIES = 3
_START_SECONDS = 300
_API_SERVER = "ray._private.node.Node.start_api_server"


class _Replica:
    """A model arrives as its names and stays loaded from one shard to the next."""

    def start(self) -> dict[int, Generation | None]:
        """Returns, with no work done, once Ray has found it a place."""
        return {}

    def complete(self, model: LocalModel, rows: dict[int, Row]) -> dict[int, Generation | None]:
        model.complete(list(rows.values()), lambda _: None)
        return {index: row.generation for index, row in rows.items()}


class Cluster:
    """One replica for each free GPU, or for each few CPUs. Ray starts only when a completion is missing."""

    def __init__(self, address: str) -> None:
        if find_spec("ray") is None:
            raise ConfigError(f"--inkshield-ray needs Ray. Install it with: {installing('ray')}")
        self._address = address
        self._replicas: dict[bool, list[Any]] = {}

    @cached_property
    def _ray(self) -> Any:
        with contextlib.ExitStack() as stack:
            if self._address == LOCAL:
                # Ray takes code from whoever connects, so keep it to loopback. Its API server is not
                # needed, and asks cloud metadata services where it runs even with usage reports off.
                os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
                private(_API_SERVER, "ray")
                stack.enter_context(mock.patch(_API_SERVER))
            import ray

            try:
                ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise ConfigError(
                    f"Cannot reach a Ray cluster at {self._address!r}: {error} "
                    f"Give the address that `ray start --head` printed, or {LOCAL!r}."
                ) from None
        return ray

    def close(self) -> None:
        if "_ray" in vars(self):
            self._ray.shutdown()

    def __call__(self, model: LocalModel, rows: Sequence[Row], finished: Finished) -> None:
        ray, replicas = self._ray, self._replicas_for(model)
        # A defense from a user's conftest.py cannot be imported on a worker, so its code travels with it.
        for module in {type(defense).__module__ for row in rows for defense in row.defenses}:
            if not module.startswith("inkshield."):
                ray.cloudpickle.register_pickle_by_value(sys.modules[module])
        ordered = sorted(enumerate(rows), key=lambda pair: pair[1].prompt.text)  # to share prefills
        size = min(_MOST_ROWS_A_SHARD, math.ceil(len(rows) / len(replicas)))
        shards = [dict(ordered[start : start + size]) for start in range(0, len(rows), size)]
        try:
            for done in self._spread(model, replicas, shards):
                for index, generation in done.items():
                    rows[index].generation = generation
                finished([rows[index] for index in done])
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, InkshieldError) else error from None
        except ray.exceptions.RayActorError as error:
            raise ModelError(
                f"A Ray worker for {model.name} could not start, or died {_RETRIES + 1} times. Check that "
                f"every node has inkshield and enough memory. Finished work is kept. Ray says: {error}"
            ) from None

    def _spread(
        self, model: LocalModel, replicas: list[Any], shards: list[dict[int, Row]]
    ) -> Iterator[dict[int, Generation | None]]:
        """Work goes only to replicas that have started: what was counted as free may never be whole."""
        busy, left = {each.start.remote(): each for each in replicas}, len(shards)
        while left:
            ready, _ = self._ray.wait(list(busy), timeout=None if len(shards) < left else _START_SECONDS)
            if not ready:
                raise _none_free(model)
            replica, done = busy.pop(ready[0]), self._ray.get(ready[0])
            if shards:
                busy[replica.complete.remote(model, shards.pop())] = replica
            if done:
                left -= 1
                yield done

    def _replicas_for(self, model: LocalModel) -> list[Any]:
        on_gpu = model.device.startswith("cuda")
        if on_gpu not in self._replicas:
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            free = int(self._ray.available_resources().get("GPU" if on_gpu else "CPU", 0))
            if on_gpu:
                needs, count = {"num_gpus": 1}, free
            else:
                cpus = [int(node.get("CPU", 0)) for node in nodes]
                each = max(1, min(_MOST_CPUS_A_REPLICA, max(cpus) // 2, free))
                needs, count = {"num_cpus": each}, min(free // each, sum(number // each for number in cpus))
            if not count:
                raise _none_free(model)
            actor = self._ray.remote(max_restarts=-1, max_task_retries=_RETRIES, **needs)(_Replica)
            self._replicas[on_gpu] = [actor.remote() for _ in range(count)]
        return self._replicas[on_gpu]


def _none_free(model: LocalModel) -> ModelError:
    kind = "GPU" if model.device.startswith("cuda") else "CPU"
    return ModelError(
        f"The Ray cluster has no free {kind} for {model.name}. `ray status` shows what is in use.",
        resumable=True,
    )
