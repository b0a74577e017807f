from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference vectors and public data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(autouse=True)
def private_environment(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("INKSHIELD_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("INKSHIELD_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
