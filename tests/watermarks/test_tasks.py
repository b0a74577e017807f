import json
import tomllib
from importlib.resources import files

import pytest

import inkshield
from inkshield.core import Cache, ConfigError, DataError
from inkshield.core.config import Config
from inkshield.reports.equal_power import add_equal_power
from inkshield.reports.schema import CellResult, ItemResult, MetricResult
from inkshield.running.plan import Cell, Plan
from inkshield.running.run import Run
from inkshield.watermarks import KGW, Edit


@pytest.fixture
def run(tmp_path, tiny):
    """Runs one cell on the tiny model, whose near-random text carries a strong mark."""

    def cell(task, defense, top=None, **options):
        options = {"limit": 4, "max_new_tokens": 48} | options
        models = {"m": {"path": str(tiny), "tasks": [task], "defenses": [defense]}}
        running = Run(
            Plan(Config(keys=3, models=models, tasks={task: options}, **top or {}), tmp_path), Cache()
        )
        result = running.result(Cell(task, "m", defense))
        for error in running.errors.values():
            raise error
        return CellResult.model_validate_json(result.model_dump_json())

    return cell


def point(cell, curve, **at):
    (found,) = [each for each in cell.curves[curve] if each.at == at]
    return found


def test_power_has_its_curves_and_false_positives(run, tmp_path, articles):
    (tmp_path / "people.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in articles[:7]))
    cell = run(
        "watermark_power", "gumbel", fractions=[0.1, 0.9], temperatures=[0.01], human_data="people.jsonl"
    )
    assert cell.metrics["power"].value == 1
    assert cell.metrics["false_positive_rate"].high > 0.4  # four texts cannot vouch for 1%
    assert all(points[0].at["test"] == "trgof" for points in cell.curves.values())
    edits = {each.at["edit"] for each in cell.curves["power_by_edit"]}
    assert edits == {"substitution", "insertion", "deletion", "adversarial", "words", "paste"}
    for curve, name, weak, strong, rest in [
        ("power_by_edit", "fraction", 0.9, 0.1, {"edit": "substitution"}),
        ("power_by_length", "length", 6, 48, {}),
        ("power_by_temperature", "temperature", 0.01, 0.7, {}),
    ]:
        assert [point(cell, curve, test="trgof", **rest, **{name: at}).value for at in (weak, strong)] == [
            0,
            1,
        ]
    assert point(cell, "roc", test="likelihood", false_positive_rate=0.01).value == 1
    sources = {(each.at["source"], each.n) for each in cell.curves["false_positives"]}
    assert sources == {("model_written", 4), ("model", 4), ("human_data", 7)}
    assert {each.at["key"] for each in cell.curves["false_positives"]} == {"all", "0", "1", "2"}
    assert max(each.value for each in cell.curves["false_positives"]) <= 0.5
    for item in cell.items:
        assert all(0 <= start < end <= len(item.output) for start, end, _ in item.details["evidence"])


def test_only_the_completion_of_a_users_prompt_is_scored(run, tmp_path, articles):
    (tmp_path / "asks.csv").write_text("question\n" + "\n".join(json.dumps(text) for text in articles[:2]))
    cell = run(
        "watermark_power", "kgw", data="asks.csv", max_new_tokens=5, tests=["binomial"], edits=["paste"]
    )
    assert all(len(item.prompt) > 500 and item.details["scored_tokens"] < 5 for item in cell.items)
    assert cell.metrics["power"].value == 0
    assert any("too short" in note for note in cell.notes)
    assert any("paste was left out" in note for note in cell.notes)


def test_users_bring_a_bare_detector_and_an_edit(run, own_names):
    @inkshield.defense("bare")
    class Bare(inkshield.Defense):
        def edit_logits(self, step):
            return KGW(1, delta=8).edit_logits(step)

        def detect(self, texts, alpha=0.01):
            return [inkshield.Detection(f.pvalue, 0.0, f.n, f.detected) for f in KGW(1).detect(texts, alpha)]

    @inkshield.edit("shout")
    class Shout(Edit):
        graded = False
        lose: int = 0

        def apply(self, originals, fraction, context):
            return [None if at < self.lose else each.text.upper() for at, each in enumerate(originals)]

    cell = run("watermark_power", "bare", edits=["adversarial", "shout"], edit_options={"shout": {"lose": 1}})
    shouted = point(cell, "power_by_edit", test="own", edit="shout", fraction=1)
    assert (cell.metrics["power"].value, shouted.value, shouted.n) == (1, 0, 3)
    assert any("adversarial was left out" in note for note in cell.notes)
    assert any("failed on 1 of 4" in note for note in cell.notes)


def test_tolerance_is_higher_for_a_shorter_window_and_zero_without_a_mark(run):
    top = {
        "defenses": {"short": {"kind": "kgw", "window": 0, "delta": 8}, "off": {"kind": "kgw", "delta": 0}}
    }
    top["defenses"]["long"] = {"kind": "kgw", "window": 6, "delta": 8}
    short, long, off = (run("edit_tolerance", name, top, alpha=0.001) for name in ("short", "long", "off"))
    values = [cell.metrics["tolerance_substitution"].value for cell in (short, long, off)]
    assert 1 > values[0] > values[1] > values[2] == 0
    assert point(short, "tolerance", test="binomial", edit="substitution").value == pytest.approx(values[0])


def test_a_template_makes_prompts_and_the_first_test_is_the_headline(run):
    options = {"data": "bundled:poems.jsonl", "prompt_template": "Recite {title} by {poet}.", "limit": 100}
    cell = run("edit_tolerance", "gumbel", **options, max_new_tokens=2, tests=["binomial", "opt delta=0.2"])
    assert cell.items[0].prompt == "Recite The Tyger by William Blake."
    assert cell.settings["task"]["test"] == "opt,delta=0.2"


def test_quality_sees_that_gumbel_repeats_itself(run, tiny, small):
    plain, marked = (
        run("text_quality", name, scorer=str(tiny), max_new_tokens=16) for name in ("none", "gumbel")
    )
    assert [cell.metrics["distinct_rate"].value for cell in (plain, marked)] == [1, 0]
    assert ["early_power" in cell.metrics for cell in (plain, marked)] == [False, True]
    assert any("scorer is the model under test" in note for note in plain.notes)
    prompt, output = small.tokenizer.encode([plain.items[0].prompt, plain.items[0].output])
    ((_, logits),) = small.logits([prompt + output], [len(prompt)])
    expected = logits.log_softmax(-1)[range(len(output)), output].mean().neg().exp().item()
    assert plain.items[0].scores["perplexity"] == pytest.approx(expected, rel=1e-3)


def test_schemes_are_compared_where_their_power_is_equal():
    def cell(defense, kind, power, perplexity):
        metric = MetricResult(value=power, low=None, high=None, n=3, higher_is_better=True)
        items = [
            ItemResult(id=str(n), prompt="", output="", scores={"perplexity": perplexity + n})
            for n in range(3)
        ]
        metrics = dict.fromkeys(("early_power", "perplexity", "repetition"), metric)
        settings = {"defense": [{"kind": kind}]}
        return CellResult(
            task="q", model="m", defense=defense, status="ok", metrics=metrics, items=items, settings=settings
        )

    cells = [cell("g", "Gumbel", 0.8, 10), cell("k1", "KGW", 0.5, 10), cell("k2", "KGW", 0.9, 18)]
    cells.append(cell("m", "MCL", 1.0, 30))
    add_equal_power(cells)
    add_equal_power(cells)
    assert point(
        cells[0], "at_equal_power", metric="perplexity", series="k1/k2", power=0.8
    ).value == pytest.approx(-6)
    assert not any(each.curves for each in cells[1:])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"tests": ["trgoff"]}, ConfigError, "Did you mean 'trgof'"),
        ({"tests": ["trgof s=7"]}, ConfigError, "s must lie"),
        ({"tests": ["trgof s=big"]}, ConfigError, "should be a valid number"),
        ({"tests": ["trgof 2"]}, ConfigError, "Write a test"),
        ({"edits": ["subsitution"]}, ConfigError, "Did you mean 'substitution'"),
        ({"edit_options": {"fluent": {"modle": "x"}}}, ConfigError, "Did you mean 'model'"),
        ({"fractions": [30]}, ConfigError, "fractions"),
        ({"human_data": "absent.csv"}, ConfigError, "human_data"),
        ({"data": "bundled:poems.jsonl"}, DataError, "no 'prompt' column"),
    ],
)
def test_bad_options_are_refused(run, options, error, message):
    with pytest.raises(error, match=message):
        run("watermark_power", "gumbel", **options)


def paper(name, folder):
    text = (files("inkshield.cli") / "templates" / "papers" / f"{name}.toml").read_text(encoding="utf-8")
    return Plan(Config.model_validate(tomllib.loads(text)), folder)


def test_the_mcl_paper_is_one_sweep_of_28(tmp_path):
    plan = paper("mcl", tmp_path)
    runs = {cell.defense for cell in plan.cells} - {"none"}
    impossible = {cell.defense for cell, why in plan.not_applicable.items() if "cannot be detected" in why}
    assert len(runs) == 24
    assert impossible == {f"mcl_states2_overlap{overlap}" for overlap in (0.0, 0.05, 0.1, 0.15)}


def test_the_trgof_paper_has_its_four_studies(tmp_path):
    assert [cell.task for cell in paper("trgof", tmp_path).cells] == [
        "watermark_power",
        "translation",
        "recite",
        "write",
    ]
