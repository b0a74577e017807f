"""A Ray cluster that others use too. Ray only counts GPUs, so these need not exist."""

from functools import partial

import pytest
import ray

from inkshield.core import Decoding, Generation, ModelError, Prompt, Row
from inkshield.running.cluster import LOCAL, Cluster


def test_only_the_free_gpus_are_waited_for(monkeypatch):
    class Echo:
        name, device = "echo", "cuda"

        def complete(self, rows, finished):
            for row in rows:
                row.generation = Generation(row.prompt.text)

    class Neighbour:
        def start(self):
            pass

    monkeypatch.setattr(ray, "init", partial(ray.init, num_gpus=3, num_cpus=4))
    cluster, rows = Cluster(LOCAL), [Row(Prompt(str(n)), Decoding(), n) for n in range(6)]
    try:
        # Parts of GPUs can add up to more than are whole.
        neighbours = [cluster._ray.remote(num_gpus=0.6)(Neighbour).remote() for _ in range(2)]
        ray.get([each.start.remote() for each in neighbours])
        monkeypatch.setattr(ray, "available_resources", lambda: {"GPU": 2.0})
        finished = []
        cluster(Echo(), rows, finished.extend)
        assert sorted(row.generation.text for row in finished) == list("012345")

        monkeypatch.setattr("inkshield.running.cluster._START_SECONDS", 0.2)
        for free in ({}, {"GPU": 1.2}):
            late = Cluster(LOCAL)
            late._ray = ray
            monkeypatch.setattr(ray, "available_resources", free.copy)
            with pytest.raises(ModelError, match="no free GPU for echo"):
                late(Echo(), rows, finished.extend)
    finally:
        cluster.close()
