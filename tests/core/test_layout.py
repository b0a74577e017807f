"""The shape of the source."""

import ast
import graphlib
import inspect
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import inkshield
from inkshield.core.private import private

ROOT = Path(__file__).parents[2]
FOLDERS = ("harness", "tasks", "reports", "fixtures")


def test_each_class_name_is_used_once():
    trees = [ast.parse(file.read_bytes()) for name in FOLDERS for file in (ROOT / name).rglob("*.py")]
    names = Counter(
        n.name.lstrip("_") for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_no_files_import_each_other_in_a_circle_even_for_types():
    script = (
        "import grimp, json; graph = grimp.build_graph('inkshield', cache_dir=None);"
        "print(json.dumps({m: list(graph.find_modules_directly_imported_by(m)) for m in graph.modules}))"
    )
    imports = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / ".links"))
    assert "inkshield.core.defenses" in imports["inkshield.core.stack"]
    graphlib.TopologicalSorter(imports).prepare()


def test_the_links_show_editors_the_whole_package():
    wanted = {*(ROOT / "harness").iterdir(), *(ROOT / name for name in FOLDERS[1:])}
    linked = {link.resolve() for link in (ROOT / ".links/inkshield").iterdir() if link.is_symlink()}
    assert linked == {path.resolve() for path in wanted if path.name != "__pycache__"}


def test_every_name_in_the_manuals_reference_is_exported():
    reference = (ROOT / "docs/extending.md").read_text(encoding="utf-8").partition("## Reference")[2]
    listed = {
        name for row in re.findall(r"^\| (`.*?) \|", reference, re.M) for name in re.findall(r"`(\w+)", row)
    }
    assert listed == {*inkshield.core.__all__, "Backend", "backend", "edit"}
    assert all(getattr(inkshield, name) for name in listed)


@pytest.mark.parametrize(
    ("name", "package"),
    [("torch:ops.mkldnn._gone", "torch"), ("lm_eval._gone:CLI", "lm-eval"), ("ray._private.gone", "ray")],
)
def test_a_private_part_that_has_moved_names_the_versions_that_have_it(name, package):
    with pytest.raises(inkshield.InkshieldError, match=f"pip install '{package}.*<"):
        private(name, package)


@pytest.mark.parametrize("script", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda path: path.stem)
def test_a_benchmark_uses_only_names_that_exist(script):
    nodes, names = list(ast.walk(ast.parse(script.read_bytes()))), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("inkshield"):
            exec(ast.unparse(node), names)
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(name), attribute) if inspect.ismodule(names.get(name)):
                assert hasattr(names[name], attribute), ast.unparse(node)
            case ast.Call(ast.Name(name)) if name in names:
                assert callable(names[name]), name
