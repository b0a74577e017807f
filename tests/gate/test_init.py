import importlib
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from inkshield.fixtures.gating import checked_rules
from inkshield.running.plan import Plan

WORKFLOW = ".github/workflows/inkshield.yml"
COMMIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123"}}


@pytest.fixture
def install_step(inkshield_command, tmp_path, monkeypatch):
    """The install step that `init` writes when this copy's direct_url.json is `origin`."""

    def write(origin=None):
        installed = SimpleNamespace(read_text=lambda _: origin and json.dumps(origin))
        monkeypatch.setattr(
            importlib.import_module("inkshield.cli.init"), "distribution", lambda _: installed
        )
        assert inkshield_command("init", tmp_path)[0] == 0
        steps = yaml.safe_load((tmp_path / WORKFLOW).read_text())["jobs"]["gate"]["steps"]
        return next(step["run"] for step in steps if step.get("name") == "Install inkshield")

    return write


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:s3cret@git.example/a/ink.git?token=s3cret", "https://git.example/a/ink.git"),
        ("ssh://git@git.example:22/a/ink.git", "ssh://git@git.example:22/a/ink.git"),
    ],
)
def test_the_workflow_installs_the_commit_that_this_copy_came_from(install_step, url, expected):
    assert install_step({"url": url} | COMMIT).splitlines() == [
        "pip install torch --index-url https://download.pytorch.org/whl/cpu",
        f"pip install 'inkshield @ git+{expected}@abc123'",
    ]


def test_the_projects_own_requirements_come_first(install_step, tmp_path):
    (tmp_path / "requirements-dev.txt").write_text("ruff\ninkshield @ git+https://git.example/fork.git\n")
    assert install_step({"url": "https://git.example/a"} | COMMIT).endswith(
        "pip install -r requirements-dev.txt\n"
    )


def test_a_copy_inside_the_project_is_installed_from_there(install_step, tmp_path):
    assert install_step({"url": (tmp_path / "vendor/ink").as_uri()}).endswith("pip install ./vendor/ink\n")


@pytest.mark.parametrize(
    "origin",
    [None, {"url": "file:///elsewhere/ink"}, {"url": "https://git.example/${{ secrets.A }}"} | COMMIT],
)
def test_with_no_source_the_workflow_says_so_and_never_installs_by_name(install_step, tmp_path, origin):
    (tmp_path / "requirements.txt").write_text("inkshield==0.1.0\n")
    step = install_step(origin)
    assert not re.search(r"^pip", step, re.M)
    done = subprocess.run(["sh", "-c", step], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.startswith("::error::Say where to install inkshield from")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("origin", [None, {"url": "https://git.example/a"} | COMMIT])
def test_actionlint_accepts_the_workflow(install_step, tmp_path, origin):
    install_step(origin)
    subprocess.run(["actionlint", tmp_path / WORKFLOW], check=True)


def test_init_overwrites_nothing(inkshield_command, tmp_path):
    (tmp_path / "inkshield.toml").write_text("seed = 7")
    assert inkshield_command("init", tmp_path)[0] == 0
    assert (tmp_path / WORKFLOW).exists()
    assert inkshield_command("init", tmp_path)[0] == 2
    assert (tmp_path / "inkshield.toml").read_text() == "seed = 7"


def test_the_commented_gates_work_once_switched_on(inkshield_command, tmp_path):
    inkshield_command("init", tmp_path)
    config = tmp_path / "inkshield.toml"
    head, first, rest = config.read_text().partition("# [[gates]]")
    config.write_text(head + re.sub("(?m)^# ", "", first + rest))
    assert len(checked_rules(Plan.load(None, tmp_path))) == 2


@pytest.fixture
def job(inkshield_command, tmp_path):
    inkshield_command("init", tmp_path)
    return yaml.safe_load((tmp_path / WORKFLOW).read_text())["jobs"]["gate"]


def test_a_fork_can_read_only_what_is_encrypted_or_holds_no_text(job):
    kept = {path for step in job["steps"] for path in step.get("with", {}).get("path", "").split()}
    assert kept == {"~/inkshield-cache.enc", "inkshield-out/shared.html", "inkshield-out/junit.xml"}
    assert "INKSHIELD_KEY" not in str(job)
    assert [step["name"] for step in job["steps"] if "secrets." in str(step)] == [
        "Decrypt the cache",
        "Encrypt the cache",
    ]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("passphrase", ["right", "changed"])
def test_the_workflows_cache_opens_only_with_its_secret(job, tmp_path, passphrase):
    def run(name, passphrase):
        (script,) = (step["run"] for step in job["steps"] if step.get("name") == name)
        environment = os.environ | {"HOME": str(tmp_path), "PASSPHRASE": passphrase}
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, check=True)

    file = tmp_path / ".cache/inkshield/cache.sqlite"
    file.parent.mkdir(parents=True)
    file.write_text("an output")
    run("Encrypt the cache", "right")
    shutil.rmtree(file.parent)
    run("Decrypt the cache", passphrase)
    assert (file.exists() and file.read_text()) == (passphrase == "right" and "an output")
