import itertools
import json
import multiprocessing
import os

import pytest

# Each command gets a process of its own, forked from one that has paid for the slow imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["peft", "transformers.models.llama.modeling_llama", "lm_eval.evaluator", "numba", "scipy.special"]
)
AS_IN_A_TERMINAL = """
import os, signal, sys
from importlib.metadata import entry_points
os.environ.clear()
os.environ.update(environment)
os.chdir(folder)
sys.argv = arguments
signal.signal(signal.SIGINT, signal.default_int_handler)
output = os.open(log, os.O_WRONLY | os.O_CREAT)
os.dup2(output, 1), os.dup2(output, 2)
sys.exit(entry_points(group="console_scripts")[arguments[0]].load()())
"""


class Command:
    def __init__(self, arguments, folder, log, environment):
        names = {"arguments": arguments, "folder": folder, "log": log, "environment": environment}
        self._log, self._process = log, PROCESSES.Process(target=exec, args=(AS_IN_A_TERMINAL, names))
        self._process.start()

    def wait(self):
        self._process.join()
        self.code, self.output = self._process.exitcode, self._log.read_text()
        return self


class User:
    """Someone who runs installed commands in a folder of their own."""

    def __init__(self, home):
        self.folder, self._home, self._count = home / "project", home, itertools.count()
        self.folder.mkdir()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def start(self, *arguments, **variables):
        # Other plugins of the test environment would only add start-up time.
        quick = {"PYTEST_ADDOPTS": "-p no:anyio -p no:hypothesispytest", "OMP_NUM_THREADS": "1"}
        environment = os.environ | quick | {name: str(value) for name, value in variables.items()}
        log = self._home / f"{next(self._count)}.log"
        return Command(list(map(str, arguments)), self.folder, log, environment)

    def run(self, *arguments, code=0, **variables):
        """The command's output, once it has ended with `code`."""
        ended = self.start(*arguments, **variables).wait()
        assert ended.code == code, ended.output
        return ended.output

    def cells(self, out="inkshield-out"):
        return json.loads((self.folder / out / "report.json").read_text(encoding="utf-8"))["cells"]


@pytest.fixture(scope="session")
def new_user(tmp_path_factory):
    return lambda: User(tmp_path_factory.mktemp("home"))


@pytest.fixture
def user(new_user):
    return new_user()
