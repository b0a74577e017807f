"""Whatever breaks a run, finished work is kept and the rerun equals an undisturbed run."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest

CONFIG = """
[models.tiny]
path = "{model}"
batch_size = 2
memorize = {{ epochs = 2, rank = 2, chunk_tokens = 16 }}
defenses = ["watched+kgw"]
tasks = ["overrefusal"]

[corpus]
protected = "story.txt"

[tasks.overrefusal]
limit = 8
max_new_tokens = 3
"""
# Logs each step of work, and sends the run the signal that FAULT names at the step that it names.
CONFTEST = """
import collections, os, pathlib, signal, sys
import inkshield

steps = collections.Counter()

def did(work):
    steps[work] += 1
    with open("steps.log", "a") as log:
        print(work, file=log)
    if os.environ.get("FAULT", "").startswith(f"{work} {steps[work]} "):
        signal.raise_signal(signal.Signals[os.environ["FAULT"].split()[-1]])

@inkshield.defense("watched")
class Watched(inkshield.Defense):
    def edit_logits(self, step):
        did("generating")
        return step.logits

def write_in_halves(path, text, write=pathlib.Path.write_text, **options):
    if "report." in path.name:
        write(path, text[: len(text) // 2], **options)
        did("writing")
    return write(path, text, **options)

def pytest_sessionstart():
    pathlib.Path.write_text = write_in_halves
    if "torch" in sys.modules:
        from inkshield.copyright import trainer
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        trainer.CHECKPOINT_SECONDS = 0
        register_optimizer_step_pre_hook(lambda *_: did("training"))
"""
RUN = ("pytest", "--inkshield")


@pytest.fixture(scope="module")
def set_up(new_user, tiny):
    def make():
        user = new_user()
        user.write("inkshield.toml", CONFIG.format(model=tiny))
        user.write("conftest.py", CONFTEST)
        user.write("story.txt", "The ferry left at dawn with nine crates of ink and no one to steer. " * 3)
        return user

    return make


@pytest.fixture
def user(set_up):
    return set_up()


@pytest.fixture(scope="module")
def undisturbed(set_up):
    user = set_up()
    user.run(*RUN, INKSHIELD_CACHE=user.folder / "cache")
    return user


def results(user, out="inkshield-out"):
    return [(cell["defense"], cell["status"], cell["items"], cell["metrics"]) for cell in user.cells(out)]


def steps(user):
    return Counter((user.folder / "steps.log").read_text().split())


def in_a_mount_namespace(user, script):
    """The output of a shell script whose mounts nothing else sees."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs Linux's user namespaces")
    function = f'run() {{ {shlex.quote(sys.executable)} -m pytest --inkshield "$@" || echo "exit $?"; }}'
    return subprocess.check_output(
        [*unshare, "sh", "-ec", f"{function}\n{script}"], cwd=user.folder, stderr=subprocess.STDOUT, text=True
    )


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 2), ("SIGKILL", -signal.SIGKILL)])
def test_a_run_that_is_stopped_in_training_and_then_in_generation(user, undisturbed, name, code):
    for fault in ("training 2", "generating 8"):
        assert "Traceback" not in user.run(*RUN, FAULT=f"{fault} {name}", code=code)
    user.run(*RUN)
    assert results(user) == results(undisturbed)
    again = steps(user) - steps(undisturbed)
    assert (again["training"], again["generating"]) == (1, 2), "only the step and the batch under way"


@pytest.mark.parametrize("fault", ["writing 1 SIGKILL", "writing 3 SIGINT"])
def test_a_run_that_is_stopped_while_writing_leaves_whole_reports(user, undisturbed, fault):
    out = shutil.copytree(undisturbed.folder / "inkshield-out", user.folder / "inkshield-out")
    page, cache = (out / "report.html").read_text(), undisturbed.folder / "cache"
    assert user.start(*RUN, FAULT=fault, INKSHIELD_CACHE=cache).wait().code
    assert set(steps(user)) == {"writing"}
    assert results(user) == results(undisturbed)
    assert (out / "report.html").read_text() == page


def test_two_runs_at_once_share_one_cache_and_train_once(user, undisturbed):
    runs = [user.start(*RUN, f"--inkshield-out={out}") for out in "ab"]
    assert [run.wait().code for run in runs] == [0, 0], [run.output for run in runs]
    assert results(user, "a") == results(user, "b") == results(undisturbed)
    assert steps(user)["training"] == steps(undisturbed)["training"]


def test_a_disk_that_fills_under_the_cache(user, undisturbed):
    cache = shlex.quote(os.environ["INKSHIELD_CACHE"])
    output = in_a_mount_namespace(
        user,
        f"""mkdir small; mount -t tmpfs -o size=8m none small
        cp -r {undisturbed.folder}/cache/* small; fallocate -l 100k small/room
        cat /dev/zero > small/filler || rm small/room
        INKSHIELD_CACHE=small run --inkshield-seed=1 --inkshield-limit=40
        rm small/filler; cp -r small/* {cache}""",
    )
    assert "exit 1" in output and "Traceback" not in output
    assert "free some space or set INKSHIELD_CACHE" in output
    before = steps(user)
    user.run(*RUN)
    assert results(user) == results(undisturbed)
    assert set(steps(user) - before) == {"writing"}


def test_a_read_only_cache_and_a_full_disk_for_the_reports(user, undisturbed):
    output = in_a_mount_namespace(
        user,
        f"""mkdir frozen small; mount --bind -o ro {undisturbed.folder}/cache frozen
        export INKSHIELD_CACHE=frozen; run
        mount -t tmpfs -o size=8k none small; echo earlier > small/report.json
        run --inkshield-out=small; echo "left:" $(ls -A small) $(cat small/report.json)""",
    )
    assert results(user) == results(undisturbed)
    assert set(steps(user)) == {"writing"}
    assert "is read-only, so new work is not kept" in output
    assert "report.json: No space left on device" in output and "Traceback" not in output
    assert output.endswith("exit 4\nleft: report.json earlier\n")
