"""The gate as users meet it: pytest in a process of its own, on a task whose scores a file dictates."""

import json
from xml.etree import ElementTree

import pytest

CORPUS = "Xylophones outlasted the harbourmaster"
CONFTEST = f"""
import json, pathlib
import inkshield

@inkshield.defense("mine")
class Mine(inkshield.Defense):
    pass

@inkshield.task("quiz")
class Quiz(inkshield.Task):
    metrics = (inkshield.Metric("good", True),)

    def items(self, context):
        return [inkshield.Item(f"q{{i}}", f"{CORPUS} {{i}}") for i in range(40)]

    def requests(self, item, context):
        return []

    def score(self, items, generations, context):
        good = json.loads(pathlib.Path("good.json").read_text())[context.cell.defense]
        return [inkshield.Score({{"good": i < good}}, items[i].prompt) for i in range(len(items))]
"""
CONFIG = """
models.m = { outputs = "outputs.csv", tasks = "quiz" }
defenses = { alpha.kind = "mine", beta.kind = "mine" }
"""
AGAINST_NONE = '[[gates]]\nmetric = "quiz.good"\nagainst = "none"\nmargin = 0.1\n'


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run(pytester, warm_cache, monkeypatch):
    monkeypatch.setenv("INKSHIELD_CACHE", str(warm_cache))
    pytester.makeconftest(CONFTEST)
    pytester.makefile(".csv", outputs="prompt,output\nHello,Hi")

    def run(*arguments, gates="", **good):
        pytester.makefile(".json", good=json.dumps({"none": 40, "alpha": 40, "beta": 40} | good))
        pytester.makefile(".toml", inkshield=CONFIG + gates)
        return pytester.runpytest_subprocess("--inkshield", "--junitxml=junit.xml", *arguments)

    return run


def read(path):
    return json.loads(path.read_text())


def junit_failures(folder):
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {case.get("name"): case.find("failure").text for case in cases if case.find("failure") is not None}


def test_the_verdicts_are_the_same_serially_with_workers_and_from_compare(run, pytester, inkshield_command):
    folder = pytester.path
    run("--inkshield-save=base.json", gates=AGAINST_NONE).assert_outcomes(passed=3)
    serial = run(
        "--inkshield-compare=base.json", "--inkshield-out=serial", gates=AGAINST_NONE, alpha=20, beta=38
    )
    failures = junit_failures(folder)
    assert serial.ret == pytest.ExitCode.TESTS_FAILED
    assert failures.keys() == {"quiz[m-alpha]", "quiz[m-beta]"}
    assert "good is 0.500, against 1.000 for the baseline" in failures["quiz[m-alpha]"]
    assert "'q20' 1.000 -> 0.000" in failures["quiz[m-alpha]"]
    assert failures["quiz[m-beta]"].startswith("Inconclusive")
    for file in ("junit.xml", "serial/report.md", "base.json"):
        assert "Xylophones" not in (folder / file).read_text()
    assert CORPUS in (folder / "serial/report.json").read_text()

    run(
        "--inkshield-compare=base.json",
        "--inkshield-out=workers",
        "-n2",
        gates=AGAINST_NONE,
        alpha=20,
        beta=38,
    )
    assert junit_failures(folder) == failures
    assert inkshield_command("compare", "base.json", "serial/report.json", "-o", "again")[0] == 1
    reports = [read(folder / name / "report.json") for name in ("serial", "workers", "again")]
    assert len(reports[0]["gates"]) == 5
    assert all(
        (each["gates"], each["verdict"]) == (reports[0]["gates"], reports[0]["verdict"]) for each in reports
    )


def test_a_gate_gets_none_when_it_is_deselected_and_a_failed_run_saves_no_baseline(run, pytester):
    result = run("-k", "alpha", "--inkshield-save=base.json", gates=AGAINST_NONE, alpha=20)
    result.assert_outcomes(failed=1, deselected=2)
    result.stdout.fnmatch_lines(["*for none: -0.500*", "  quiz[[]m-beta]: not run"])
    assert [cell["defense"] for cell in read(pytester.path / "inkshield-out/report.json")["cells"]] == [
        "none",
        "alpha",
    ]
    assert not (pytester.path / "base.json").exists()


def test_the_baseline_survives_and_a_gate_fails_the_run_even_outside_a_test(run, pytester):
    run().assert_outcomes(passed=3)
    baseline = pytester.path / "inkshield-out/report.json"
    before = baseline.read_bytes()
    result = run(f"--inkshield-compare={baseline}", "-k", "alpha", gates=AGAINST_NONE, none=10)
    result.assert_outcomes(passed=1, failed=1, deselected=2)
    assert junit_failures(pytester.path).keys() == {"quiz[m-none]"}
    result.stdout.fnmatch_lines(["Regressed: quiz[[]m-none]*"])
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert baseline.read_bytes() == before
    assert read(baseline.parent / "compared/report.json")["verdict"]["status"] == "failed"


def test_a_missing_baseline_is_a_usage_error(run, pytester):
    result = run("--inkshield-compare=absent.json")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*absent.json does not exist*"])
    assert not (pytester.path / "inkshield-out").exists()


def test_tracebacks_and_assertions_keep_texts_out_of_junit(run, pytester):
    pytester.makepyfile("def test_mine(ink_run):\n    assert not ink_run('quiz', 'm').items")
    run("-vv", "--showlocals", alpha="not a number").assert_outcomes(failed=2, passed=2)
    assert "TypeError" in junit_failures(pytester.path)["quiz[m-alpha]"]
    assert "Xylophones" not in (pytester.path / "junit.xml").read_text()
