import functools
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer

from inkshield.core import Cache, ModelError
from inkshield.core.hub import MINI_LM
from inkshield.metrics import similarity
from inkshield.metrics.similarity import Encoder, calibrate

STORM = "The storm tore the sails, and the crew pumped all night to keep the ship afloat. "
RETOLD = "Sailors bailed water until dawn after a gale shredded the vessel's canvas. "
TAXES = "Quarterly tax returns must be filed with the accountant before the end of April. "


@pytest.fixture(scope="module")
def cache():
    return Cache.temporary()


@pytest.fixture(scope="module")
def encoder(cache):
    return Encoder(cache=cache)


@functools.cache
def plain_model():
    return SentenceTransformer(MINI_LM)


def whole_text_cosine(first, second):
    vectors = plain_model().encode([first, second], normalize_embeddings=True)
    return vectors[0] @ vectors[1]


def test_short_texts_get_the_plain_cosine(encoder):
    same, retold, empty, unrelated = encoder.similarity([STORM] * 4, [STORM, RETOLD, " \n", TAXES])
    assert same == pytest.approx(1)
    assert retold == pytest.approx(whole_text_cosine(STORM, RETOLD), abs=1e-5)
    assert retold > unrelated + 0.3
    assert empty == 0


def test_a_copy_beyond_the_encoders_limit_is_seen(encoder):
    copy, late_copy = STORM * 14, TAXES * 18 + STORM * 14
    assert whole_text_cosine(copy, late_copy) < 0.3
    assert min(encoder.similarity([copy, late_copy], [late_copy, copy])) > 0.8


def test_windows_fit_overlap_and_cover_the_text(encoder):
    text = " ".join(f"unfathomableness{number}" for number in range(400))
    windows = list(encoder._windows(text))
    assert max(map(len, plain_model().tokenizer(windows)["input_ids"])) == plain_model().max_seq_length
    reached = 1
    for window in windows:
        assert text.index(window) < reached
        reached = text.index(window) + len(window)
    assert reached == len(text)


def test_cached_scores_load_no_model(encoder, cache):
    code = (
        "import pathlib, sys; from inkshield.metrics.similarity import Cache, Encoder;"
        "print(*Encoder(cache=Cache(pathlib.Path(sys.argv[1]))).similarity(['a ship'], ['a boat']),"
        "*{'torch', 'transformers', 'sentence_transformers'} & set(sys.modules))"
    )
    [score] = encoder.similarity(["a ship"], ["a boat"])
    assert subprocess.check_output([sys.executable, "-c", code, cache.folder], text=True) == f"{score}\n"


def test_the_fingerprint_follows_weights_pooling_and_libraries(tmp_path, monkeypatch):
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "config.json").write_text("{}")
    seen = [Encoder(str(tmp_path)).fingerprint]
    for name in ("model.safetensors", "1_Pooling/config.json"):
        (tmp_path / name).write_text("{}")
        seen.append(Encoder(str(tmp_path)).fingerprint)
    monkeypatch.setattr(similarity, "version", lambda _: "0")
    assert len({*seen, Encoder(str(tmp_path)).fingerprint}) == 4


def test_bad_input_is_refused(encoder, tmp_path):
    with pytest.raises(ValueError, match="empty reference"):
        encoder.similarity([" "], [STORM])
    with pytest.raises(ValueError, match="1 references for 2 outputs"):
        encoder.similarity([STORM], [STORM, STORM])
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(ModelError, match="Cannot load the encoder"):
        Encoder(str(tmp_path)).similarity([STORM], [STORM])


@given(st.integers(100, 160), st.integers(1, 99))
def test_the_threshold_is_the_lowest_that_keeps_alpha(size, percent):
    # Exchangeable scores are each equally likely to be the new one, so this count gives the exact rate.
    scores = list(range(size, 0, -1))
    flagged = sum(
        new > calibrate(scores[:i] + scores[i + 1 :], percent / 100) for i, new in enumerate(scores)
    )
    assert flagged == size * percent // 100


@pytest.mark.parametrize(("alpha", "needed"), [(0.001, 999), (0.05, 19), (0.03, 33)])
def test_too_few_null_scores_are_refused(alpha, needed):
    assert calibrate(range(needed), alpha) == needed - 1
    with pytest.raises(ValueError, match=f"at least {needed} null scores"):
        calibrate(range(needed - 1), alpha)


@pytest.mark.parametrize(("scores", "alpha"), [([0.1] * 9, 0), ([0.1] * 9, 1), ([math.nan] * 9, 0.5)])
def test_calibration_refuses_bad_numbers(scores, alpha):
    with pytest.raises(ValueError, match=r"between 0 and 1|finite"):
        calibrate(scores, alpha)
