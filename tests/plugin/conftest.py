import json

import pytest


class Project:
    """A user's folder, with a config for the tiny model and a cache that the tests of a module share."""

    def __init__(self, pytester, model):
        self.pytester, self.model, self.path = pytester, model, pytester.path
        self.configure()

    def configure(self, extra="", tasks=("safety", "overrefusal"), name="inkshield.toml", top=""):
        options = "".join(
            f"[tasks.{task}]\nlimit = 4\nmax_new_tokens = 6\n"
            for task in tasks
            if f"[tasks.{task}]" not in extra
        )
        model = f"[models.tiny]\npath = '{self.model}'\ndefenses = ['kgw']\ntasks = {list(tasks)}\n"
        (self.path / name).write_text(f"{top}\n{model}{options}{extra}")

    def run(self, *arguments):
        # Other plugins of the test environment would only add start-up time.
        return self.pytester.runpytest_subprocess("-p", "no:anyio", "-p", "no:hypothesispytest", *arguments)

    def report(self, folder="inkshield-out"):
        return json.loads((self.path / folder / "report.json").read_text())

    def cells(self, folder="inkshield-out"):
        return {
            f"{cell['task']}[{cell['model']}-{cell['defense']}]": cell
            for cell in self.report(folder)["cells"]
        }


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("warm")


@pytest.fixture
def project(pytester, tiny, warm_cache, empty_cache, monkeypatch):
    monkeypatch.setenv("INKSHIELD_CACHE", str(warm_cache))
    return Project(pytester, tiny)
