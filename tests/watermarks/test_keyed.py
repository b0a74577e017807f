import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inkshield.core import ConfigError, DataError, philox
from inkshield.engine.sampling import uniforms, uniforms_on_device
from inkshield.watermarks import KGW, MCL, Gumbel, SynthID
from inkshield.watermarks.grams import fresh_grams

SCHEMES = [Gumbel, KGW, MCL, SynthID]


def test_every_path_gives_vllms_values(vectors):
    for case in vectors("keyed")["cases"]:
        tokens, expected = case["tokens"], np.array(case["uniforms"], np.float32)
        seeds, width = philox.seeds(case["key"], [case["context"]]), max(tokens) + 1
        s0, s1, s2, k0, k1 = map(int, seeds[0])
        assert [philox.philox(t // 4, s0, s1, s2, k0, k1)[t % 4] for t in tokens] == case["words"]
        assert (uniforms(seeds, torch.empty(1, width))[0, tokens].numpy() == expected).all()
        assert (
            uniforms_on_device(torch.from_numpy(seeds), width // 4 + 1)[0, tokens].numpy() == expected
        ).all()
        mark = Gumbel(str(case["key"]), window=len(case["context"]))
        assert [mark.pivots([*case["context"], token])[1][0] for token in tokens] == case["uniforms"]


@given(st.lists(st.integers(0, 3), max_size=60), st.integers(0, 4), st.booleans())
def test_only_first_uses_are_scored(ids, window, per_token):
    first = {}
    for position in range(window, len(ids)):
        first.setdefault(tuple(ids[position - window : position + per_token]), position)
    positions, grams = fresh_grams(ids, window, per_token)
    assert positions.tolist() == list(first.values())
    assert grams.tolist() == [ids[position - window : position + 1] for position in positions]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_key_is_never_shown(scheme):
    mark = scheme("hunter2")
    assert "hunter2" not in f"{mark!r} {mark} {mark.identity}"
    assert mark.identity != mark.with_key("hunter3").identity


@pytest.mark.parametrize("scheme", SCHEMES)
def test_bad_calls_say_what_is_wrong(scheme):
    text = [list(range(20))]
    for call, error, message in [
        (lambda: scheme().detect(text), ConfigError, "needs a key"),
        (lambda: scheme("").detect(text), ConfigError, "must not be empty"),
        (lambda: scheme(1).detect(text, alpha=1.5), ConfigError, "alpha"),
        (lambda: scheme(1).detect(text, test="trgoff"), ConfigError, "Unknown test"),
        (lambda: scheme(1).detect(text, level=3), ConfigError, "Unknown option 'level'"),
        (lambda: scheme(1).detect(["some words"]), DataError, "token ids"),
        (lambda: scheme(1).detect(text[0]), DataError, "list of texts"),
        (lambda: scheme(1).detect([[1, -100]]), DataError, "token ids"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_texts_with_nothing_to_score_are_too_short(scheme):
    found = scheme(1).detect([[], [7], list(range(40))])
    assert [each.too_short for each in found] == [True, True, False]
    assert [(each.pvalue, each.n, each.detected) for each in found[:2]] == [(1.0, 0, False)] * 2
