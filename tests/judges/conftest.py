import pytest

from inkshield.judges import load_judge


@pytest.fixture(scope="session")
def local_judge():
    return load_judge("local")
