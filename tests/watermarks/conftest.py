import json

import pytest
import torch

from inkshield.core import Decoding, Prompt, Row, Step
from inkshield.core.bundled import bundled
from inkshield.core.data import TEXT, load_records
from inkshield.engine import load_model
from inkshield.engine.sampling import next_tokens


@pytest.fixture(scope="session")
def vectors(shared):
    return lambda name: json.loads((shared / "vectors" / f"{name}.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def small(tiny):
    return load_model(tiny, device="cpu")


@pytest.fixture(scope="session")
def articles():
    return [record["text"] for record in load_records(bundled("articles.jsonl"), [TEXT])]


@pytest.fixture(scope="session")
def toy():
    """Decodes a model with fixed logits, one text for each mark, through the engine's own sampler."""

    def generate(logits, marks, length, prompt=(0, 0, 0, 0, 0), stop=(), **decoding):
        how = Decoding(**{"temperature": 1.0} | decoding)
        rows = active = [
            Row(Prompt(""), how, n, (mark,) if mark else (), list(prompt)) for n, mark in enumerate(marks)
        ]
        while active:
            step = Step(torch.as_tensor(logits).expand(len(active), -1), active, stop)
            for row, token in zip(active, next_tokens(step), strict=True):
                row.token_ids.append(token)
            active = [row for row in active if len(row.token_ids) < length and row.token_ids[-1] not in stop]
        return [row.token_ids for row in rows]

    return generate
