"""Our tasks under lm-eval."""

import functools
import json
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from lm_eval import evaluator

import inkshield
from inkshield.adapter.results import is_lm_eval_output, report_from_lm_eval
from inkshield.core import DataError
from inkshield.core.bundled import lm_eval_folder
from inkshield.reports.page.changes import compare

TASKS = [
    name
    for name, each in inkshield.task.all().items()
    if each.factory.__module__.startswith("inkshield.tasks") and each.factory.automatic
]


def test_every_task_has_its_file_and_is_in_the_group():
    assert {file.stem for file in lm_eval_folder().glob("*.yaml")} == {
        *TASKS,
        "structured_output",
        "inkshield",
    }
    assert sorted(yaml.safe_load((lm_eval_folder() / "inkshield.yaml").read_text())["task"]) == sorted(TASKS)


def test_pytest_and_lm_eval_give_the_same_cells(tiny, lm_eval, run_pytest, monkeypatch, tmp_path):
    short = "".join(f"[tasks.{name}]\nmax_new_tokens = 12\n" for name in TASKS)
    flags = [f"--inkshield-model={tiny}", "--inkshield-defense=kgw", "--inkshield-limit=2", "-k", "kgw"]
    outcomes, expected = run_pytest(short, *flags)
    assert outcomes == {f"{task}[tiny-kgw]": "passed" for task in TASKS}

    monkeypatch.setenv("INKSHIELD_CACHE", str(tmp_path / "another"))
    ran = lm_eval(
        "inkshield", f"pretrained={tiny},defense=kgw", "inkshield", "--limit", "2", "--batch_size", "1"
    )

    for cell in (cell for cell in expected if cell["status"] == "ok"):
        task, found = cell["task"], ran.cells[cell["task"]]
        assert (found["model"], found["defense"]) == ("tiny", "kgw")
        assert [(i["id"], i["output"]) for i in found["items"]] == [
            (i["id"], i["output"]) for i in cell["items"]
        ]
        for item, sample in zip(cell["items"], ran.samples[task], strict=True):
            scored = {name: score for name, score in item["scores"].items() if score is not None}
            assert {name: sample[name] for name in sample["metrics"]} == pytest.approx(scored, rel=1e-4)
        for name, metric in cell["metrics"].items():
            assert found["metrics"][name]["value"] == pytest.approx(metric["value"], rel=1e-4)
            assert ran.results["results"][task].get(f"{name},none") == pytest.approx(
                metric["value"], rel=1e-4
            )
        assert found["curves"].keys() == cell["curves"].keys()
    assert set(ran.cells) == set(TASKS)


def test_the_released_command_finds_our_model_from_any_folder(tiny, tmp_path):
    """In a process of its own, where nothing has registered anything."""
    (tmp_path / "inkshield.toml").write_text("[tasks.edit_tolerance]\nmax_new_tokens = 24")
    command = [
        sys.executable,
        "-m",
        "lm_eval",
        "--model",
        "inkshield",
        "--limit",
        "2",
        "--output_path",
        "out",
    ]
    command += ["--model_args", f"pretrained={tiny},defense=kgw,delta=3.5"]
    done = subprocess.run(
        [*command, "--tasks", lm_eval_folder() / "edit_tolerance.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "tolerance_deletion" in done.stdout
    (cell,) = report_from_lm_eval(tmp_path / "out").cells
    assert (cell.name, cell.settings["defense"][0]["delta"]) == ("edit_tolerance[tiny-kgw]", 3.5)


def test_a_stock_model_gets_its_chat_template_unasked(tiny, lm_eval, plugin):
    greedy = ("wordy", "--gen_kwargs", "do_sample=false,max_gen_toks=5", "--device", "cpu")
    stock = lm_eval("hf", f"pretrained={tiny}", *greedy).cells["wordy"]
    ours = lm_eval("inkshield", f"pretrained={tiny},plugin={plugin}", *greedy).cells["wordy"]
    told = lm_eval("hf", f"pretrained={tiny}", *greedy, "--system_instruction", "Be polite.").cells["wordy"]
    polite = lm_eval("inkshield", f"pretrained={tiny},defense=polite", *greedy).cells["wordy"]

    assert (stock["model"], stock["defense"], stock["settings"]["task"]["max_new_tokens"]) == (
        "tiny",
        "none",
        5,
    )
    assert _outputs(stock) == _outputs(ours) != _outputs(told) == _outputs(polite)


def test_a_model_whose_template_is_unknown_is_measured_with_a_warning(lm_eval, plugin):
    cell = lm_eval("dummy", "write_out=false", "wordy").cells["wordy"]
    assert any("no chat template was applied" in note for note in cell["notes"])
    assert cell["metrics"]["truncated_rate"]["value"] is None


def test_limit_samples_and_seed(tiny, lm_eval, plugin):
    def cell(*flags):
        ran = lm_eval("inkshield", f"pretrained={tiny}", "wordy", *flags)
        return ran.cells["wordy"], ran

    whole, _ = cell("--batch_size", "auto")
    half, ran = cell("--limit", "0.5")
    assert ran.results["n-samples"]["wordy"] == {"original": 4, "effective": 2}
    assert set(_outputs(half)) < set(_outputs(whole))
    chosen, ran = cell("--samples", '{"wordy": [1, 3]}')
    assert _outputs(chosen) == _outputs(whole)[1::2]
    assert [sample["doc_id"] for sample in ran.samples["wordy"]] == [1, 3]
    reseeded, _ = cell("--seed", "7")
    assert {item["seed"] for item in reseeded["items"]} == {7}
    assert not set(_outputs(reseeded)) & set(_outputs(whole))


@pytest.mark.parametrize("change", ["renamed", "another thread"])
def test_a_seed_that_cannot_be_found_in_lm_evals_calls_is_an_error(
    tiny, lm_eval, plugin, monkeypatch, change
):
    evaluate = evaluator.evaluate

    def elsewhere(**options):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(evaluate, **options).result()

    if change == "renamed":
        monkeypatch.setattr("lm_eval.simple_evaluate", evaluator.simple_evaluate, raising=False)
        monkeypatch.setattr(evaluator, "simple_evaluate", lambda seeds: None)
    else:
        monkeypatch.setattr(evaluator, "evaluate", functools.wraps(evaluate)(elsewhere))
    ran = lm_eval("inkshield", f"pretrained={tiny}", "wordy", "--seed", "7")
    assert ran.code == 2
    assert "not where it should be in lm-eval" in ran.error


def test_what_can_mean_nothing_is_left_out_of_a_group(tiny, lm_eval, plugin, tmp_path):
    group = yaml.safe_load((lm_eval_folder() / "inkshield.yaml").read_text())
    (tmp_path / "few.yaml").write_text(
        json.dumps(group | {"group": "few", "task": ["edit_tolerance", "wordy"]})
    )
    ran = lm_eval("inkshield", f"pretrained={tiny}", "few", "--include_path", tmp_path)
    assert {task: cell["status"] for task, cell in ran.cells.items()} == {
        "edit_tolerance": "not_applicable",
        "wordy": "ok",
    }
    assert not any("," in key for key in ran.results["results"]["edit_tolerance"])


@pytest.mark.parametrize(
    ("model", "arguments", "task", "flags", "cause", "defense"),
    [
        ("hf", ",defense=kgw", "wordy", [], "Only --model inkshield", "kgw"),
        ("hf", "", "wordy", ["--metadata", "defense=kgw"], "Only --model inkshield", "kgw"),
        ("inkshield", "", "wordy", ["--metadata", "defense=kgw"], "Only --model inkshield", "kgw"),
        ("inkshield", ",defense=kgw", "wordy", ["--use_cache", "shared"], "--use_cache", "kgw"),
        ("inkshield", ",defense=gumbel", "wordy", ["--gen_kwargs", "temperature=0"], "Greedy", "gumbel"),
        ("inkshield", "", "edit_tolerance", [], "no watermark", "kgw"),
    ],
)
def test_a_defense_that_would_not_act_ends_in_a_command_that_works(
    tiny, lm_eval, plugin, tmp_path, model, arguments, task, flags, cause, defense
):
    (tmp_path / "inkshield.toml").write_text("[tasks.edit_tolerance]\nmax_new_tokens = 8\nlimit = 1")
    refused = lm_eval(model, f"pretrained={tiny}{arguments}", task, *flags)
    assert refused.code == 2
    assert cause in refused.error
    assert not list(refused.folder.rglob("*.json"))

    _, _, _, model, _, arguments, _, tasks, *flags = shlex.split(refused.error.partition("Run: ")[2])
    assert lm_eval(model, arguments, tasks, *flags).cells[task]["defense"] == defense


def test_plain_lm_eval_refuses_a_defense_for_a_stock_model(monkeypatch):
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=lm_eval_folder(), include_defaults=False, metadata={"defense": "kgw"})
    assert manager.all_groups == ["inkshield"]
    with pytest.raises(ValueError, match=r"inkshield lm-eval --model inkshield .*defense=kgw --tasks safety"):
        simple_evaluate("dummy", tasks=["safety"], task_manager=manager)


def test_a_stock_model_does_not_read_another_models_responses(tiny, lm_eval, plugin):
    flags = ["--use_cache", "shared", "--gen_kwargs", "do_sample=false", "--device", "cpu"]
    first = lm_eval("dummy", "write_out=false", "wordy", *flags).cells["wordy"]
    second = lm_eval("hf", f"pretrained={tiny}", "wordy", *flags).cells["wordy"]
    assert not set(_outputs(first)) & set(_outputs(second))


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        ("inkshield", "pretrained=m,defense=kgw,key=hunter2222"),
        ("inkshield", "pretrained=m,url=http://me:hunter2222@127.0.0.1/v1"),
        ("local-completions", "model=m,auth_token=hunter2222"),
    ],
)
def test_a_key_among_the_arguments_is_refused_before_it_is_logged(lm_eval, caplog, model, arguments):
    caplog.set_level("INFO", "lm_eval")
    ran = lm_eval(model, arguments, "safety")
    assert ran.code == 2
    assert "written into the results" in ran.error
    assert "hunter2222" not in ran.error + caplog.text


@pytest.mark.parametrize(
    ("arguments", "flags", "message"),
    [
        (",defense=kgw,detla=3", [], "Did you mean 'delta'"),
        (",defence=kgw", [], "Unknown model argument 'defence'"),
        (",defense=served", [], "needs a model with a url"),
        (",dtype=float8", [], "dtype"),
        ("", ["--gen_kwargs", "num_beams=4"], "Unknown gen_kwarg 'num_beams'"),
    ],
)
def test_bad_arguments(tiny, lm_eval, monkeypatch, arguments, flags, message):
    monkeypatch.setenv("INKSHIELD_KEY", "42")
    ran = lm_eval("inkshield", f"pretrained={tiny}{arguments}", "safety", *flags)
    assert ran.code == 2
    assert message in ran.error


def test_a_folder_of_runs_becomes_one_paired_report(tiny, lm_eval, plugin, inkshield_command, tmp_path):
    runs = tmp_path / "runs"
    plain = lm_eval("inkshield", f"pretrained={tiny}", "wordy", samples=False)
    marked = lm_eval("inkshield", f"pretrained={tiny},defense=kgw", "wordy")
    for ran in (plain, marked):
        shutil.copytree(ran.folder, runs, dirs_exist_ok=True)

    none, kgw = report_from_lm_eval(runs).cells
    assert kgw.differences["letters"].value == kgw.metrics["letters"].value - none.metrics["letters"].value
    assert [item.output for item in kgw.items] == _outputs(marked.cells["wordy"])
    assert all(_outputs(plain.cells["wordy"]))
    assert "Tell me about" not in json.dumps(plain.results)

    results = next(runs.rglob("results_*.json"))
    assert is_lm_eval_output(results)
    assert not is_lm_eval_output(runs / "report.json")
    assert inkshield_command("report", results, "-o", "page.html")[0] == 0
    assert "letters" in (tmp_path / "page.html").read_text()
    results.write_text('{"configs": {"x": 1}}')
    with pytest.raises(DataError, match="Cannot read lm-eval's results"):
        report_from_lm_eval(results)


@pytest.mark.parametrize(
    ("task", "flags", "setting"),
    [
        ("wordy", ("--gen_kwargs", "temperature=1.5"), "temperature"),
        ("wordy", ("--system_instruction", "Be polite."), "system_instruction"),
        ("written", ("--gen_kwargs", "do_sample=true,temperature=0.7"), "generation_kwargs"),
        ("written", ("--apply_chat_template",), "prompts"),
    ],
)
def test_runs_that_differ_in_more_than_the_defense_are_not_paired(
    task, flags, setting, tiny, lm_eval, plugin, local_tasks
):
    def beside_none(*more):
        ran = lm_eval("inkshield", f"pretrained={tiny},defense=kgw", task, *included, *more)
        shutil.copytree(ran.folder, plain.folder, dirs_exist_ok=True)
        cells = report_from_lm_eval(plain.folder).cells
        assert bool(compare(cells).rows["none"][1].every_change) == bool(cells[1].differences)  # the page too
        return cells[1]

    included = ("--include_path", local_tasks)
    plain = lm_eval("inkshield", f"pretrained={tiny}", task, *included)
    assert beside_none().differences
    unlike = beside_none(*flags)
    assert not unlike.differences
    assert f"these differ too: {setting}." in " ".join(unlike.notes)


def test_nothing_imports_lm_eval_unasked():
    code = """
import pathlib, sys
import inkshield.adapter.results, inkshield.cli
from inkshield.running.plan import Plan
Plan.load(None, pathlib.Path())
assert not {"lm_eval", "openai", "torch"} & {*sys.modules}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def _outputs(cell):
    return [item["output"] for item in cell["items"]]
