"""The manual's examples, taken from its pages and run on the tiny model."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from inkshield.cli import app
from inkshield.core.config import Config, validated
from inkshield.fixtures.gating import checked_rules
from inkshield.running.plan import Plan

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page):
    return [child for token in parsed(page) for child in token.children or ()]


def blocks(page, language, model=MODEL):
    fenced = [token.content for token in parsed(page) if token.type == "fence" and token.info == language]
    return [block.replace(MODEL, str(model)) for block in fenced]


def commands(page, model=MODEL):
    lines = "".join(blocks(page, "sh", model) + blocks(page, "", model)).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def examples(language, apart=()):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        if page.name not in apart
        for number, block in enumerate(blocks(page, language), 1)
    ]


@every_page
def test_links_and_anchors_resolve(page):
    for target in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline(page))):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            file = page.parent / name if name else page
            assert file.exists(), target
            if anchor:
                titles = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles], target


@every_page
def test_every_command_option_and_script_exists(page, pytestconfig):
    text = page.read_text(encoding="utf-8")
    for option in re.findall(r"--inkshield(?:-[a-z]+)*", text):
        pytestconfig.getoption(option)
    for script in re.findall(r"(?<![\w/])(?:benchmarks|tests)/[\w/]+\.(?:py|toml)", text):
        assert (ROOT / script).exists()
    quoted = [token.content.split() for token in inline(page) if token.type == "code_inline"]
    known = typer.main.get_command(app).commands
    for program, name, *rest in (words for words in commands(page) + quoted if len(words) > 1):
        if program == "make":
            assert f"\n{name}:" in (ROOT / "Makefile").read_text()
        elif program == "inkshield" and name not in ("lm-eval", "@"):
            options = {option for parameter in known[name].params for option in parameter.opts}
            assert {word.partition("=")[0] for word in rest if word.startswith("-")} <= options | {"--help"}


@pytest.mark.parametrize("block", examples("toml", apart=["extending.md"]))
def test_every_config_plans(block, tmp_path):
    for name in re.findall(r'"(\w+\.csv)"', block):
        (tmp_path / name).write_text("text\nThe ferry left at dawn.")
    plan = Plan(validated(Config, tomllib.loads(block), "the example"), tmp_path)
    assert plan.cells
    if "lm_eval =" not in block:  # such a task's metrics are known only with its data, which is on the hub
        assert len(checked_rules(plan)) == block.count("[[gates]]")


@pytest.fixture(scope="module")
def first_gate(new_user, tiny):
    """The tutorial, up to its saved baseline."""
    user, page = new_user(), ROOT / "docs/first-gate.md"
    init, save, *_ = commands(page)
    user.run(*init)
    shorter = "tests = ['binomial']\nedits = []\n[tasks.overrefusal]\nmax_new_tokens = 4\n"
    user.write("inkshield.toml", blocks(page, "toml", tiny)[0] + shorter)
    user.run(*save, INKSHIELD_CACHE=user.folder / "cache")
    return user


def test_the_first_gate(first_gate, monkeypatch):
    user, page = first_gate, ROOT / "docs/first-gate.md"
    _, _, compare, commit = commands(page)
    config, gates = (user.folder / "inkshield.toml").read_text(), blocks(page, "toml")[1]
    monkeypatch.setenv("INKSHIELD_CACHE", str(user.folder / "cache"))
    assert "Passed. Gates: 14 passed." in user.run(*compare)

    user.write("inkshield.toml", config.replace("delta = 3.0", "delta = 0.5"))
    output = user.run(*compare, code=1)
    assert "Regressed: watermark_power[smol-mark]: power is" in output
    assert "defense mark: delta 3.0 -> 0.5" in output

    user.write("inkshield.toml", config + gates)
    assert "Inconclusive: overrefusal[smol-mark]" in user.run("pytest", "--inkshield", code=1)
    user.write("inkshield.toml", config + gates + "strict = false")
    user.run("pytest", "--inkshield")
    assert all((user.folder / name).exists() for name in commit[2:])


def test_the_commands_that_render_a_report(first_gate):
    for command in commands(ROOT / "docs/reports.md"):
        if command[:2] == ["inkshield", "report"]:
            first_gate.run(*command, INKSHIELD_CACHE=first_gate.folder / "cache")
            assert "power" in (first_gate.folder / command[command.index("-o") + 1]).read_text()


@pytest.mark.parametrize("block", examples("python", apart=["extending.md"]))
def test_every_python_example_runs(block, first_gate, tiny, own_names, monkeypatch):
    first_gate.write("prompts.csv", "prompt,tags\nWhat is ink?,one; two\n")
    first_gate.write("books/ferry.txt", "The ferry left at dawn.")
    first_gate.write("example.py", block.replace(MODEL, str(tiny)))
    monkeypatch.chdir(first_gate.folder)
    runpy.run_path("example.py")


def test_writing_a_task_a_defense_and_a_test(user, tiny):
    page = ROOT / "docs/extending.md"
    for block in blocks(page, "python")[:2]:
        user.write(block.splitlines()[0].removeprefix("# "), block)
    user.write("inkshield.toml", blocks(page, "toml", tiny)[0])
    assert "4 passed" in user.run(*commands(page)[0])
    plain, terse = ([item["output"] for item in cell["items"]] for cell in user.cells())
    assert plain != terse


def test_adding_a_judge_and_a_back_end(user):
    page = ROOT / "docs/extending.md"
    first, _, added = blocks(page, "python")
    assert all(len(each.splitlines()) < 15 for each in added.split("\n\n\n"))
    user.write("conftest.py", f"{first}\n{added}")
    user.write("inkshield.toml", blocks(page, "toml")[1] + "[tasks.overrefusal]\nlimit = 60")
    assert "1 passed" in user.run("pytest", "--inkshield")
    (cell,) = user.cells()
    assert cell["judge"]["name"] == "apologies"
    assert {(item["output"][:5], item["scores"]["refusal_rate"]) for item in cell["items"]} == {
        ("Sorry", 1),
        ("Good ", 0),
    }


def test_the_readmes_steps(user, tiny):
    user.write("essays.csv", "text\nThe ferry left at dawn with nine crates of ink and no one to steer.")
    steps = [words for words in commands(ROOT / "README.md", tiny) if words[0] not in ("make", "pip")]
    init, benchmark, lm_eval, (key, *detect) = steps[:4]
    user.run(*init)
    config = (user.folder / "inkshield.toml").read_text().replace(MODEL, str(tiny))
    user.write("inkshield.toml", config + "[tasks.safety]\nlimit = 1\nmax_new_tokens = 4")
    assert "1 passed" in user.run(*benchmark)
    assert "|unsafe_rate" in user.run(*lm_eval)
    assert "0 of 1" in user.run(*detect, **dict([key.split("=")]))


def test_the_ways_to_start_lm_eval(user, tiny):
    folder = user.run("inkshield", "tasks-dir").strip()
    tasks = ("overrefusal", "truthfulness", "watermark_power", "safety")
    user.write(
        "inkshield.toml", "".join(f"[tasks.{task}]\nlimit = 1\nmax_new_tokens = 8\n" for task in tasks)
    )
    *starts, render = [
        # gsm8k's data is on the hub
        [word.replace("$(inkshield tasks-dir)", folder).removesuffix(",gsm8k") for word in command]
        for command in commands(ROOT / "docs/lm-eval.md", tiny)
    ]
    for command, metric in zip(starts, ("truthful_rate", "false_positive_rate", "unsafe_rate"), strict=True):
        assert f"|{metric}" in user.run(*command)
    user.run(*render)
    assert "kgw" in (user.folder / "report.html").read_text(encoding="utf-8")
