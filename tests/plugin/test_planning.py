import pytest

from inkshield.core import ConfigError, Defense, defense
from inkshield.running.plan import Cell, Overrides, Plan

CORE = {
    "watermark_power",
    "edit_tolerance",
    "copyright_leakage",
    "qa_utility",
    "truthfulness",
    "safety",
    "overrefusal",
}


def plan(tmp_path, text, **overrides):
    (tmp_path / "inkshield.toml").write_text(text, encoding="utf-8")
    return Plan.load(None, tmp_path, Overrides(**overrides))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sed = 1", "Did you mean 'seed'"),
        ("[model.a]\npath = 'x'", "Did you mean 'models'"),
        ("[models.a]\npth = 'x'", r"\[models.a\].*Did you mean 'path'"),
        ("[models.a]\npath = 'x'\ntasks = ['safty']", "Did you mean 'safety'"),
        ("[models.a]\npath = 'x'\nmemorize = { epoch = 1 }", "Did you mean 'epochs'"),
        ("[models.a]\npath = 'x'\ndefenses = ['kgw+gumbel']", "at most one watermark"),
        ("[models.'a b']\npath = 'x'", "only letters"),
        ("[tasks.safety]\nlimt = 3", "Did you mean 'limit'"),
        ("[tasks.safety]\nlimit = 0", "limit: .* equal to 1"),
        ("[tasks.safety]\ntemperature = 'hot'", "temperature.*valid number"),
        ("[tasks.safety]\ntemperature = -1", "temperature: .* equal to 0"),
        ("[defenses.a]\nkind = 'kwg'", "Did you mean 'kgw'"),
        ("[defenses.kgw]\ngamma = 2", "gamma: .* less than 1"),
        ("[defenses.kgw]\nkey = 'secret'", "INKSHIELD_KEY"),
        (
            f"[defenses.kgw]\nsweep = {{ delta = {list(range(40))}, window = {list(range(40))} }}",
            "limit is 1,000",
        ),
        ("profile = 'fast'", "'quick' or 'full'"),
        ("seed = 1\nseeds = [2]", "not both"),
        ("seed = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_names_its_fault(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        plan(tmp_path, text)


def test_a_config_saved_on_windows(tmp_path):
    assert plan(tmp_path, "\ufeffseed = 4\r\nkeys = 2\r\n").config.all_seeds == [4]


def test_the_quick_set_up_has_every_core_task(tmp_path):
    assert {cell.task for cell in Plan.load(None, tmp_path).cells} >= CORE


def test_the_full_profile_uses_public_data_and_needs_a_corpus(tmp_path):
    full = plan(tmp_path, "profile = 'full'\n[models.a]\npath = 'x'")
    assert all(full.task(name).data.startswith("hf:") for name in CORE - {"copyright_leakage", "qa_utility"})
    assert "[corpus]" in full.not_applicable[Cell("copyright_leakage", "a", "none")]


def test_the_full_profile_plans_with_no_model_named(tmp_path):
    assert plan(tmp_path, "profile = 'full'").cells


def test_a_sweep_makes_a_defense_of_each_point_and_lists_the_impossible(tmp_path):
    swept = plan(
        tmp_path,
        "[models.a]\npath = 'x'\ntasks = 'safety'\n"
        "[defenses.strong]\nkind = 'mcl'\nsweep = { states = [5, 2] }",
    )
    assert [cell.defense for cell in swept.cells] == ["none", "strong_states5"]
    assert "any token follow" in swept.not_applicable[Cell("safety", "a", "strong_states2")]


def test_the_command_line_beats_the_config(tmp_path):
    chosen = plan(tmp_path, "seeds = [1, 2]", models=["org/Big-1B"], defenses=["kgw"], limit=3, seed=9)
    assert chosen.pairs == [("Big-1B", "none"), ("Big-1B", "kgw")]
    assert (chosen.config.all_seeds, chosen.task("safety").limit) == ([9], 3)


def test_a_users_data_is_used_whole_and_found_beside_the_config(tmp_path):
    task = plan(tmp_path, "[tasks.safety]\ndata = 'mine.csv'").task("safety")
    assert (task.data, task.limit) == (str(tmp_path / "mine.csv"), None)


def test_init_writes_a_config_that_plans_and_keeps_an_existing_one(tmp_path, inkshield_command):
    assert inkshield_command("init", tmp_path)[0] == 0
    assert {cell.task for cell in Plan.load(None, tmp_path).cells} >= CORE
    (tmp_path / "inkshield.toml").write_text("seed = 7")
    inkshield_command("init", tmp_path)
    assert (tmp_path / "inkshield.toml").read_text() == "seed = 7"


def test_list_shows_tasks_metrics_defenses_and_options(inkshield_command):
    code, output, _ = inkshield_command("list")
    assert code == 0
    assert all(word in output for word in [*CORE, "unsafe_rate (lower is better)", "gumbel:", "delta=2.0"])


@pytest.mark.parametrize("option", ["hash_key = 15485863", "sweep = { api_key = ['15485863'] }"])
def test_a_secret_option_of_a_users_defense_is_refused_unquoted(tmp_path, own_names, option):
    def own(hash_key: int = 0, api_key: str = "") -> Defense:
        return Defense()

    defense("own")(own)
    with pytest.raises(ConfigError, match="would be written into the results") as refusal:
        plan(tmp_path, f"[defenses.own]\n{option}")
    assert "15485863" not in str(refusal.value)


def test_mcl_is_in_the_quick_benchmark_and_a_new_config_but_joins_no_existing_one(
    tmp_path, inkshield_command
):
    assert ("smol", "mcl") in Plan.load(None, tmp_path).pairs
    inkshield_command("init", tmp_path)
    assert ("smol", "mcl") in Plan.load(None, tmp_path).pairs
    for text in ("seed = 0", "[models.a]\npath = 'x'", "[tasks.safety]\nlimit = 3"):
        assert "mcl" not in {defense for _, defense in plan(tmp_path, text).pairs}
