"""In the checkout, a bare `pytest` runs the benchmark and `pytest tests` runs the tests."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.option.inkshield = True
        config.args = []
