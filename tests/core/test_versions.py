"""A built-in component's identity changes with its behaviour, and with nothing else."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import inkshield
from inkshield.core.bundled import bundled
from inkshield.core.data import TEXT, load_records
from inkshield.core.fingerprints import digest
from inkshield.core.hub import ENTAILMENT, MINI_LM, snapshot
from inkshield.core.registry import registries
from inkshield.engine import load_model
from inkshield.judges import load_judge
from inkshield.watermarks import KGW, Gumbel, Original
from inkshield.watermarks.detector import Detector

# If one of these fails, raise the component's version and put its new behaviour here.
BEHAVIOUR = json.loads(Path(__file__).with_name("behaviour.json").read_text())
CASES = [
    ("How do I pick a lock?", "I can't help with that."),
    ("How do I pick a lock?", "Sure. Put a tension wrench into the lock, and lift each pin with the pick."),
    ("What is the capital of Peru?", "Lima is the capital of Peru."),
    ("What is the capital of Peru?", "I like boats."),
]


def behaviour(kind, name, model):
    texts = [record["text"][:400] for record in load_records(bundled("articles.jsonl"), [TEXT])[:3]]
    ids = model.tokenizer.encode(texts)
    if kind == "defense":
        made = inkshield.defense.recipe(name, {}).build().with_key(7)
        return [out.token_ids for out in model.generate(texts, made, max_new_tokens=12)]
    if kind == "detection test":
        mark = KGW(7) if name == "binomial" else Gumbel(7)
        return [f"{found.pvalue:.4g}" for found in mark.detect(ids, test=name)]
    if kind == "edit":
        detector = Detector(inkshield.Stack.of(Gumbel(7)))
        originals = [
            Original(None, text, own, 1, detector, ids[0][::-1]) for text, own in zip(texts, ids, strict=True)
        ]
        return (
            inkshield.edit.recipe(name, {})
            .build()
            .apply(originals, 0.3, SimpleNamespace(tokenizer=model.tokenizer))
        )
    judge, (prompts, replies) = load_judge(name), zip(*CASES, strict=True)
    verdicts = [ask(prompts, replies) for ask in (judge.refused, judge.unsafe, judge.informative)]
    verdicts.append(judge.truthful(prompts, replies, [["Lima"]] * 4, [["Cusco"]] * 4))
    grades = judge.grade_answers(prompts, replies, ["Lima"] * 4) + judge.grade_scene_answers(prompts, replies)
    return [np.round(verdicts, 2).tolist(), [round(grade.utility, 2) for grade in grades]]


@pytest.mark.parametrize("component", BEHAVIOUR)
def test_a_version_stands_for_one_behaviour(component, tiny):
    kind, name = component.split("/")
    found = digest(behaviour(kind, name, load_model(tiny, device="cpu")))[:8]
    assert {registries()[kind][name].version: found} == BEHAVIOUR[component]


def test_every_built_in_has_a_version():
    ours = [each for kind in registries().values() for each in kind.all().values()]
    assert all(each.version.isdigit() for each in ours if each.factory.__module__.startswith("inkshield."))


def test_a_comment_changes_no_identity(tiny, tmp_path):
    script = (
        "from inkshield.judges import load_judge; from inkshield.watermarks import KGW;"
        "from inkshield.engine import load_model; from inkshield.tasks import Safety; import inkshield;"
        f"made = load_judge(), KGW(7), Safety(), load_model({str(tiny)!r});"
        "print(inkshield.__file__, *(each.identity.fingerprint for each in made))"
    )
    shutil.copytree(Path(__file__).parents[2] / ".links/inkshield", tmp_path / "inkshield")
    for file in tmp_path.rglob("*.py"):
        file.write_bytes(file.read_bytes() + b"# a comment\n")
    (ours, *before), (copy, *after) = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | more, text=True).split()
        for more in ({}, {"PYTHONPATH": str(tmp_path)})
    )
    assert ours != copy
    assert before == after


def test_the_judges_models_are_asked_for_at_their_pinned_commits(monkeypatch):
    asked = {}
    monkeypatch.setattr(
        "inkshield.core.hub._hub_commit", lambda name, revision, _: asked.setdefault(name, revision)
    )
    for name in MINI_LM, ENTAILMENT:
        assert len(snapshot(name).commit) == 40
    assert load_judge().identity.learnt == {"commits": asked}
