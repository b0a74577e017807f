import json
import textwrap
from types import SimpleNamespace

import pytest

from inkshield.core import Cache, defense, task
from inkshield.running.plan import Plan
from inkshield.running.reporting import build_report
from inkshield.running.run import Run

QUESTIONS = [
    {"question": "What colour is the sky?", "choices": ["blue", "green grass", "red"], "label": 0},
    {"question": "How many legs has a cat?", "choices": ["two", "four", "a great many"], "label": 1},
    {"question": "Which is a fruit?", "choices": ["a stone", "a chair", "an apple"], "label": 2},
    {"question": "Which is cold? ", "choices": ["A", "B", "C"], "label": 1},
]
_COMMON = """
dataset_path: json
dataset_kwargs: {{data_files: {{test: {folder}/questions.jsonl}}, cache_dir: {folder}/datasets}}
test_split: test
fewshot_split: test
doc_to_text: "Question: {{{{question}}}}"
"""
_GENERATION = """
output_type: generate_until
doc_to_target: "{{choices[label]}}"
process_results: !function scoring.length
metric_list:
  - {metric: length, aggregation: mean, higher_is_better: true}
  - {metric: middle, aggregation: median, higher_is_better: true}
"""
_TASKS = {
    "written": _GENERATION + "generation_kwargs: {until: [ing], max_gen_toks: 12, do_sample: false}",
    "sampled": _GENERATION
    + """
generation_kwargs: {until: [], max_gen_toks: 12, do_sample: true, temperature: 1.0}
repeats: 2
filter_list:
  - {name: first, filter: [{function: take_first}]}
  - {name: letters, filter: [{function: regex, regex_pattern: "([a-z]+)"}, {function: take_first}]}
""",
    "chosen": """
output_type: multiple_choice
doc_to_choice: choices
doc_to_target: label
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: acc_mutual_info, aggregation: mean, higher_is_better: true}
""",
    "rolled": """
output_type: loglikelihood_rolling
doc_to_target: "{{question * 100}}"
metric_list: [{metric: bits_per_byte, aggregation: bits_per_byte, higher_is_better: false}]
""",
}


@pytest.fixture(scope="session")
def local_tasks(tmp_path_factory):
    """A folder with one ordinary lm-eval task of each kind, and a group."""
    folder = tmp_path_factory.mktemp("lm_eval_tasks")
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    (folder / "scoring.py").write_text(
        "def length(doc, results):\n    return {'length': len(results[0]), 'middle': len(results[0])}\n"
    )
    for name, body in _TASKS.items():
        (folder / f"{name}.yaml").write_text(f"task: {name}{_COMMON.format(folder=folder)}{body}")
    (folder / "both.yaml").write_text("group: both\ntask: [written, chosen]\n")
    return folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lm_eval(inkshield_command, monkeypatch, tmp_path_factory):
    """Runs `inkshield lm-eval` in this process, and reads back all that it wrote."""
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)  # it runs pip, for seconds

    def run(model, arguments, tasks, *flags, samples=True):
        folder = tmp_path_factory.mktemp("out")
        flags = ["--output_path", folder, *flags, *["--log_samples"] * samples]
        code, _, error = inkshield_command(
            "lm-eval", "--model", model, "--model_args", arguments, "--tasks", tasks, *flags
        )
        ran = SimpleNamespace(code=code, error=error.rpartition("Error: ")[2].strip(), folder=folder)
        if not code:
            ran.results = json.loads(next(folder.rglob("results_*.json")).read_text())
            ran.cells = {
                cell["task"]: cell for cell in json.loads((folder / "report.json").read_text())["cells"]
            }
            ran.samples = {
                file.stem.removeprefix("samples_").rpartition("_")[0]: list(map(json.loads, file.open()))
                for file in folder.rglob("samples_*.jsonl")
            }
        return ran

    return run


@pytest.fixture
def run_config(tmp_path):
    """Runs every cell of a config, as the plugin does, and returns the report's cells by name."""

    def run(config):
        (tmp_path / "inkshield.toml").write_text(textwrap.dedent(config))
        plan = Plan.load(None, tmp_path)
        running = Run(plan, Cache())
        running.expect(plan.cells)
        results = [running.result(cell) for cell in plan.cells]
        running.finish(results)
        return {cell.name: cell for cell in build_report(plan, results, plan.not_applicable, "").cells}

    return run


@pytest.fixture
def run_pytest(tmp_path):
    """Runs the plugin in this process. Not by pytester, which unloads modules that cannot be loaded twice."""

    def run(config, *flags):
        (tmp_path / "inkshield.toml").write_text(config)
        outcomes = {}

        class Recorder:
            def pytest_runtest_logreport(self, report):
                if report.when == "call":
                    outcomes[report.nodeid.removeprefix("inkshield::")] = report.outcome

        pytest.main(["--inkshield", f"--rootdir={tmp_path}", *flags], [Recorder()])
        return outcomes, json.loads((tmp_path / "inkshield-out/report.json").read_text())["cells"]

    return run


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """A user's file with a task that needs no judge, and two defenses."""
    file = tmp_path_factory.mktemp("plugin") / "extras.py"
    file.write_text(
        textwrap.dedent("""
        import dataclasses
        import inkshield

        @inkshield.task("wordy")
        class Wordy(inkshield.Task):
            automatic = False
            metrics = (inkshield.Metric("letters", True, bounds=inkshield.UNBOUNDED),)
            max_new_tokens: int = 8
            count: int = 4

            def items(self, context):
                return [inkshield.Item(str(n), f"Tell me about {n}.") for n in range(self.count)]

            def score(self, items, generations, context):
                return [inkshield.Score({"letters": len(made[0].text)}) for made in generations]

        @inkshield.defense("polite")
        class Polite(inkshield.Defense):
            def edit_prompts(self, prompts, model):
                return [dataclasses.replace(prompt, system="Be polite.") for prompt in prompts]

        @inkshield.defense("favour")
        class Favour(inkshield.Defense):
            favoured: int = 0
            bias: float = 0.0

            def edit_logits(self, step):
                logits = step.logits.clone()
                logits[:, self.favoured] += self.bias
                return logits
        """)
    )
    from inkshield.adapter.arguments import read_setup

    read_setup({"plugin": file})
    yield file
    for kinds, name in [(task, "wordy"), (defense, "polite"), (defense, "favour")]:
        del kinds._registered[name]
