import json

import pytest
import torch

from inkshield.core.bundled import bundled
from inkshield.core.data import TEXT, load_records
from inkshield.core.defense import Row, Step
from inkshield.core.generation import Decoding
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
        rows = [Row(list(prompt), Decoding(**{"temperature": 1.0} | decoding), n) for n in range(len(marks))]
        active = list(zip(rows, marks, strict=True))
        while active:
            step = Step(torch.as_tensor(logits).expand(len(active), -1), [row for row, _ in active], stop)
            tokens = next_tokens(step, [[mark] if mark else [] for _, mark in active])
            for (row, _), token in zip(active, tokens, strict=True):
                row.token_ids.append(token)
            active = [(r, m) for r, m in active if len(r.token_ids) < length and r.token_ids[-1] not in stop]
        return [row.token_ids for row in rows]

    return generate
