"""Components of one's own in a run, and from `conftest.py`."""

import json

import pytest

import inkshield
from inkshield import Backend, Cache, Defense
from inkshield.alignment import load_reward
from inkshield.core.config import Config
from inkshield.reports.page.charts import figures
from inkshield.reports.sharing import shared
from inkshield.running.plan import Plan
from inkshield.running.reporting import build_report
from inkshield.running.run import Run

pytestmark = pytest.mark.usefixtures("own_names")


@pytest.fixture
def run(tiny, tmp_path):
    @inkshield.task("length")
    class Length(inkshield.Task):
        metrics = (inkshield.Metric("letters", True, bounds=inkshield.UNBOUNDED),)
        curves = (
            inkshield.Curve(
                "by_item", "By item", inkshield.Axis("n", "Item"), inkshield.Axis("value", "Letters")
            ),
        )
        max_new_tokens = 4

        def items(self, context):
            return [inkshield.Item(str(n), f"Tell me about {n}.") for n in range(3)]

        def score(self, items, generations, context):
            return [inkshield.Score({"letters": len(made[0].text)}) for made in generations]

        def summarise(self, scored, context):
            points = [
                inkshield.Point({"n": n}, *[each.score.values["letters"]] * 3, 1)
                for n, each in enumerate(scored)
            ]
            return inkshield.Findings({"by_item": points})

    def report(applied=(), model=None, **config):
        model = {"defenses": list(applied), "tasks": ["length"]} | (model or {"path": str(tiny)})
        plan = Plan(Config(models={"m": model}, **config), tmp_path)
        running = Run(plan, Cache())
        running.expect(plan.cells)
        results = [running.result(cell) for cell in plan.cells]
        running.finish(results)
        return build_report(plan, results, [], "pytest")

    return report


def outputs(cell):
    assert cell.status == "ok", cell.reason
    return [item.output for item in cell.items]


def test_each_point_of_a_sweep_over_a_closure_has_its_own_outputs(run, smol):
    @inkshield.defense("forced")
    def forced(favoured: int = 0):
        class Forced(Defense):
            def edit_logits(self, step):
                return step.logits.index_fill(1, step.logits.new_tensor([favoured]).long(), 1e4)

        return Forced()

    config = {"defenses": {"forced": {"sweep": {"favoured": [200, 500]}}}}
    for _ in range(2):  # made, and then from the cache
        _, *cells = run(["forced"], **config).cells
        assert [set(outputs(cell)) for cell in cells] == [
            {smol.tokenizer.decode([n] * 4)} for n in (200, 500)
        ]
        assert [cell.identities.defense[0].options for cell in cells] == [
            {"favoured": 200},
            {"favoured": 500},
        ]


def test_each_hook_sees_each_request_once_even_if_another_cell_fails(run):
    seen = {"prompts": [], "pools": []}

    @inkshield.defense("counts")
    class Counts(Defense):
        def edit_prompts(self, prompts, model):
            seen["prompts"] += [prompt.text for prompt in prompts]
            return [prompt.instructed("Be brief.") for prompt in prompts]

        def choose(self, prompts, pools):
            seen["pools"] += [prompt.text for prompt in prompts]
            return [0] * len(prompts)

    @inkshield.defense("breaks")
    class Breaks(Defense):
        def edit_logits(self, step):
            if len(step.rows[0].token_ids) == 2:
                raise RuntimeError("halfway")
            return step.logits

    none, counts, breaks = run(["counts", "breaks"]).cells
    assert seen["prompts"] == seen["pools"] == [f"Tell me about {n}." for n in range(3)]
    assert (breaks.status, breaks.reason, breaks.broken_off) == ("failed", "RuntimeError: halfway", False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INKSHIELD_CACHE", str(Cache().folder / "other"))
        assert list(map(outputs, run(["counts"]).cells)) == [outputs(none), outputs(counts)]


def test_settings_may_hold_what_a_reward_describes(run):
    @inkshield.defense("rewarded")
    class Rewarded(Defense):
        def settings(self):
            return load_reward("random").describe()

    cell = run(["rewarded"]).cells[1]
    assert (cell.status, cell.settings["defense"][0]["reward"]) == ("ok", "random")


def test_a_task_of_ones_own_gets_its_figure(run):
    report = run(["kgw"])
    for each in report, shared(report):
        (figure,) = figures(each.measured, [])
        assert figure.title == "By item"
        assert len(figure.views[""]["data"]["values"]) == 6


def test_a_reward_of_ones_own_chooses(run):
    @inkshield.reward("long")
    class Long(inkshield.Reward):
        """Prefers long replies."""

        sign: int = 1

        def __call__(self, prompts, replies):
            return [self.sign * len(reply) for reply in replies]

    sweep = {"best": {"kind": "resample", "n": 6, "sweep": {"reward": ["long", "long:-1"]}}}
    none, longest, shortest = run(["best"], defenses=sweep).cells
    assert (
        shortest.metrics["letters"].value < none.metrics["letters"].value < longest.metrics["letters"].value
    )
    assert "Each reply is the best of 6 by long: prefers long replies." in longest.notes


@pytest.mark.parametrize(("revision", "calls"), [(None, 6), ("v1", 3)])
def test_a_back_end_of_ones_own_is_asked_again_unless_it_has_a_revision(run, revision, calls):
    asked = []

    @inkshield.backend("echo")
    class Echo(Backend):
        ending: str = "!"

        def reply(self, prompt, decoding, seed):
            asked.append(prompt.text)
            return f"<think>hm</think>{prompt.text}{self.ending}"

    for _ in range(2):
        (cell,) = run([], {"backend": "echo", "args": {"ending": "?"}, "revision": revision}).cells
        assert outputs(cell) == [f"Tell me about {n}.?" for n in range(3)]
    assert (len(asked), cell.identities.model.name) == (calls, "echo")
    with pytest.raises(inkshield.ConfigError, match="Did you mean 'ending'"):
        run([], {"backend": "echo", "args": {"endng": "?"}})


CONFTEST = """
import inkshield
from inkshield.watermarks import KGW

@inkshield.defense("house")
def house(share: float = 0.25):
    '''Our own mark.'''
    return KGW(gamma=share / 2, delta=20)
"""
CONFIG = """
models.m = {{ path = "{}", tasks = "text_quality" }}
defenses.house.share = 0.2
tasks.text_quality = {{ limit = 2, max_new_tokens = 24, scorer = "m" }}
"""


def test_the_commands_find_a_watermark_in_conftest(user, tiny):
    user.write("conftest.py", CONFTEST)
    user.write("inkshield.toml", CONFIG.format(tiny))
    user.write(
        "test_mine.py",
        "def test_change(ink_run):\n"
        "    assert ink_run('text_quality', 'm', 'house').differences['perplexity'].n == 2",
    )
    assert "1 passed" in user.run("pytest", "--inkshield", "-k", "test_change", INKSHIELD_KEY="k")
    user.write("found.txt", user.cells()[1]["items"][0]["output"])
    assert "house: Our own mark." in user.run("inkshield", "list")

    detect = ("inkshield", "detect", "found.txt", "--defense", "house", "--json")
    report = ("--report", "inkshield-out/report.json")
    for source in ("--config", "inkshield.toml"), (*report, "--plugin", "conftest.py"):
        found = json.loads(user.run(*detect, *source, INKSHIELD_KEY="k"))
        assert (found["texts"][0]["verdict"], found["watermark"]["gamma"]) == ("marked", 0.1)
    assert "--plugin" in user.run(*detect, *report, code=2, INKSHIELD_KEY="k")


def test_a_conftest_that_has_no_use_for_inkshield_is_not_imported(user):
    user.write("conftest.py", "raise SystemExit('imported')")
    assert "gumbel:" in user.run("inkshield", "list")


@pytest.mark.parametrize("marks", [".marks", "tests.marks", "beside"])
def test_a_conftest_may_import_what_it_could_under_pytest(user, marks):
    for name in "tests/marks.py", "beside.py":
        user.write(name, CONFTEST)
    if marks != "beside":
        user.write("tests/__init__.py", "")
    user.write("tests/conftest.py", f"import inkshield\nfrom {marks} import house")
    assert "house: Our own mark." in user.run("inkshield", "list")
