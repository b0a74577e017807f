"""What a plain install gets, which an editable one with the dev extra cannot show."""

import ast
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]
SOURCES = {
    Path(*package.split("."), file.relative_to(ROOT / folder)).as_posix(): file
    for package, folder in FOLDERS.items()
    for file in (ROOT / folder).rglob("*")
    if file.is_file() and "__pycache__" not in file.parts
}


def test_the_wheel_holds_every_source_file_and_nothing_else(tmp_path):
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == set(SOURCES)
    assert "inkshield/py.typed" in names


def needed(requirements):
    wanted = map(Requirement, requirements or ())
    return {canonicalize_name(r.name) for r in wanted if not r.marker or r.marker.evaluate({"extra": ""})}


def test_every_import_is_a_dependency_or_comes_with_one():
    direct = needed(PROJECT["project"]["dependencies"])
    installed = direct.union(*(needed(requires(name)) for name in direct))
    imported = {
        name.partition(".")[0]
        for file in SOURCES.values()
        if file.suffix == ".py"
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names])
    } - {*sys.stdlib_module_names, "inkshield"}
    providers = packages_distributions()
    missing = {name for name in imported if installed.isdisjoint(map(canonicalize_name, providers[name]))}
    assert missing == {"ray"}


def test_a_missing_extra_names_its_install_command(pytester, tiny, monkeypatch):
    monkeypatch.setattr("inkshield.running.cluster.find_spec", lambda name: None)
    result = pytester.runpytest("--inkshield-ray=local", f"--inkshield-model={tiny}", "--collect-only")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert re.search(r"pip install 'ray<[\d.]+,>=[\d.]+'", result.stderr.str())


def test_downloaded_models_load_at_once_when_the_hub_is_away(smol, user):
    """A port that is bound but does not listen stands for the hub."""
    smol.generate(["Hi"], max_new_tokens=1)
    user.write("inkshield.toml", "[tasks.overrefusal]\nlimit = 1\nmax_new_tokens = 1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        away = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "HF_HUB_OFFLINE": "0",
        }
        command = [sys.executable, "-m", "pytest", "-s", "inkshield::overrefusal[smol-none]"]
        done = subprocess.run(command, cwd=user.folder, env=away, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout
    assert "Retrying" not in done.stdout + done.stderr
