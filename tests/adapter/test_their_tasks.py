"""lm-eval's own tasks, under our model and as cells."""

import math
import shlex

import pytest
from tokenizers.processors import TemplateProcessing

from inkshield.core import ConfigError
from inkshield.core.keys import key_fingerprint


def responses(ran, task):
    return [[answer for request in sample["resps"] for answer in request] for sample in ran.samples[task]]


def totals(ran, task):
    return [float(answer[0]) for answers in responses(ran, task) for answer in answers]


@pytest.fixture(scope="module")
def starting(tiny, tmp_path_factory):
    """A model whose tokenizer adds the start token that its chat template writes too."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = tmp_path_factory.mktemp("starting")
    AutoModelForCausalLM.from_pretrained(tiny).save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    start = tokenizer.bos_token
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        f"{start} $A", special_tokens=[(start, tokenizer.bos_token_id)]
    )
    tokenizer.save_pretrained(folder)
    assert AutoTokenizer.from_pretrained(folder).encode("a")[0] == tokenizer.bos_token_id
    return folder


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("tiny", []),
        ("starting", ["--apply_chat_template"]),
        ("starting", ["--apply_chat_template", "--num_fewshot", "2", "--system_instruction", "Be brief."]),
    ],
)
def test_with_no_defense_it_agrees_with_hf(request, lm_eval, local_tasks, model, flags):
    tasks = "written,chosen" if flags else "written,chosen,rolled"
    arguments = (f"pretrained={request.getfixturevalue(model)}", tasks, "--include_path", local_tasks, *flags)
    theirs, ours = lm_eval("hf", *arguments, "--device", "cpu"), lm_eval("inkshield", *arguments)

    assert responses(ours, "written") == responses(theirs, "written")
    assert totals(ours, "chosen") == pytest.approx(totals(theirs, "chosen"), abs=1e-3)
    for task, metrics in theirs.results["results"].items():
        numbers = {name: value for name, value in metrics.items() if not isinstance(value, str)}
        assert {name: ours.results["results"][task][name] for name in numbers} == pytest.approx(
            numbers, rel=1e-5
        )
    assert any("without a chat template" in note for note in ours.cells["written"]["notes"]) == (not flags)


def test_a_likelihood_is_that_of_the_edited_logits(tiny, lm_eval, local_tasks, plugin):
    from transformers import AutoTokenizer

    (token,) = AutoTokenizer.from_pretrained(tiny).encode(" blue")

    def favoured(bias):
        arguments = f"pretrained={tiny},defense=favour,favoured={token},bias={bias}"
        return lm_eval("inkshield", arguments, "chosen", "--include_path", local_tasks, "--limit", "1")

    plain, edited = favoured(0.0), favoured(9.0)
    assert (plain.code, edited.code) == (0, 0), plain.error
    (blue, red), (more_blue, less_red) = (totals(ran, "chosen")[0:3:2] for ran in (plain, edited))
    normaliser = math.log1p(math.exp(blue) * math.expm1(9.0))
    assert (more_blue, less_red) == pytest.approx((blue + 9 - normaliser, red - normaliser), abs=1e-3)
    assert "has no likelihood" in favoured("-inf").error


@pytest.mark.parametrize(
    ("defense", "task", "cause", "measured"),
    [
        ("gumbel", "written", "Greedy decoding", "gumbel"),
        ("gumbel,window=3", "chosen", "sampler never acts", "none"),
        ("polite", "rolled", "prompt never acts", "none"),
    ],
)
def test_a_defense_that_would_not_act_is_refused(
    tiny, lm_eval, local_tasks, plugin, defense, task, cause, measured
):
    included = ("--include_path", local_tasks, "--limit", "1")
    refused = lm_eval("inkshield", f"pretrained={tiny},defense={defense}", task, *included)
    assert cause in refused.error
    _, _, _, model, _, arguments, _, tasks, *flags = shlex.split(refused.error.partition("Run: ")[2])
    assert lm_eval(model, arguments, tasks, *flags, *included).cells[task]["defense"] == measured


def test_a_prompt_defense_acts_on_a_chat_of_several_turns(tiny, lm_eval, local_tasks, plugin):
    flags = ("written", "--include_path", local_tasks, "--apply_chat_template", "--num_fewshot", "1")
    defended = lm_eval("inkshield", f"pretrained={tiny},defense=polite", *flags)
    told = lm_eval("inkshield", f"pretrained={tiny}", *flags, "--system_instruction", "Be polite.")
    assert responses(defended, "written") == responses(told, "written")


def config(tiny, local_tasks, defenses, **tasks):
    tables = "".join(
        f'[tasks.{name}]\nlm_eval = "{name}"\ninclude_path = "{local_tasks}"\n{options}\n'
        for name, options in tasks.items()
    )
    return f'[models.tiny]\npath = "{tiny}"\ndefenses = {defenses}\ntasks = {list(tasks)}\n{tables}'


def test_a_cell_has_the_scores_that_lm_eval_gives(
    tiny, lm_eval, local_tasks, run_config, monkeypatch, tmp_path
):
    cells = run_config(
        config(tiny, local_tasks, ["kgw"], sampled="num_fewshot = 1", chosen="num_fewshot = 1")
    )
    monkeypatch.setenv("INKSHIELD_CACHE", str(tmp_path / "another"))
    flags = ("--include_path", local_tasks, "--num_fewshot", "1")
    ran = lm_eval("inkshield", "pretrained=tiny,defense=kgw", "sampled,chosen", *flags)

    for task in ("sampled", "chosen"):
        cell, theirs = cells[f"{task}[tiny-kgw]"], ran.cells[task]
        assert cell.differences.keys() >= theirs["metrics"].keys()
        for item, other in zip(cell.items, theirs["items"], strict=True):
            assert (item.id, item.output, item.key) == (other["id"], other["output"], other["key"])
            assert item.scores.items() >= other["scores"].items()
    sampled = cells["sampled[tiny-kgw]"]
    assert sampled.metrics["length_letters"].value == ran.results["results"]["sampled"]["length,letters"]
    assert all(first != second for first, second in responses(ran, "sampled"))
    for metrics, notes in [
        (sampled.metrics, sampled.notes),
        (ran.cells["sampled"]["metrics"], ran.cells["sampled"]["notes"]),
    ]:
        assert "middle_first" not in metrics
        assert any(note.startswith("middle_first is not a mean") for note in notes)


def test_cells_that_can_mean_nothing_say_why(tiny, local_tasks, run_config):
    cells = run_config(
        config(tiny, local_tasks, ["gumbel"], written="", chosen="", rolled="", both="limit = 2")
    )
    reasons = {name: cell.reason for name, cell in cells.items() if cell.status == "not_applicable"}
    assert "Greedy" in reasons["written[tiny-gumbel]"]
    assert "Greedy" in reasons["both[tiny-gumbel]"]
    assert "sampler" in reasons["chosen[tiny-gumbel]"]
    assert "is a mean of per-item scores" in reasons["rolled[tiny-none]"]
    assert [item.id for item in cells["both[tiny-none]"].items] == [
        "written:0",
        "written:1",
        "chosen:0",
        "chosen:1",
    ]


def test_a_cell_is_gated_under_pytest(tiny, local_tasks, plugin, run_pytest):
    gate = '[defenses.favour]\nbias = 50.0\nfavoured = 30\n[[gates]]\nmetric = "written.length"\nmin = 13'
    outcomes, cells = run_pytest(config(tiny, local_tasks, ["favour"], written="temperature = 0.5") + gate)
    assert outcomes == {"written[tiny-none]": "passed", "written[tiny-favour]": "failed"}
    assert cells[1]["metrics"]["length"]["value"] == 12


def test_lm_evals_own_tasks_are_indexed_once(tiny, local_tasks, run_config, monkeypatch):
    from lm_eval.tasks._index import TaskIndex

    from inkshield.adapter.internals import LazyTasks

    monkeypatch.setattr("lm_eval.tasks.__file__", str(local_tasks / "__init__.py"))
    with pytest.raises(ConfigError, match="Did you mean 'chosen'"):
        run_config('[tasks.x]\nlm_eval = "chosn"')
    tasks = LazyTasks([])
    monkeypatch.setattr(TaskIndex, "build", None)
    assert set(tasks.load(["both"])["tasks"]) == {"written", "chosen"}


def test_no_file_of_lm_eval_holds_the_keys_fingerprint(lm_eval, tiny, local_tasks, plugin, monkeypatch):
    monkeypatch.setenv("INKSHIELD_KEY", "42")
    ran = lm_eval(
        "inkshield", f"pretrained={tiny},defense=kgw", "written,wordy", "--include_path", local_tasks
    )
    assert ran.cells.keys() == {"written", "wordy"}
    files = [file for file in ran.folder.rglob("*") if file.is_file()]
    assert not [file for file in files if key_fingerprint("42") in file.read_text()]
