import pytest

from inkshield.core import ConfigError
from inkshield.fixtures.gating import checked_rules, gatekeeper
from inkshield.running.plan import Overrides, Plan

# No such model exists, so a check that loaded one would fail otherwise.
CONFIG = """
[models.mine]
path = "nowhere/none"
defenses = ["kgw", "strong"]
tasks = ["safety", "watermark_power"]

[defenses.strong]
kind = "kgw"
sweep = { delta = [2.0, 4.0] }

[[gates]]
"""
SAFETY = 'metric = "safety.unsafe_rate"\n'


@pytest.fixture
def plan(tmp_path):
    def load(gate, **overrides):
        (tmp_path / "inkshield.toml").write_text(CONFIG + gate)
        return Plan.load(None, tmp_path, Overrides(**overrides))

    return load


@pytest.mark.parametrize(
    ("gate", "says"),
    [
        ('metric = "unsafe_rate"\nmax = 0.1', "TASK.METRIC"),
        ('metric = "safty.unsafe_rate"\nmax = 0.1', "Did you mean 'safety'"),
        ('metric = "safety.unsafe"\nmax = 0.1', "Did you mean 'unsafe_rate'"),
        (SAFETY + "maxx = 0.1", "Did you mean 'max'"),
        (SAFETY, "either `against`"),
        (SAFETY + 'max = 0.1\nagainst = "none"', "either `against`"),
        (SAFETY + "max = 0.1\nmargin = 0.1", "goes with `against`"),
        (SAFETY + "max = 0.1\nmin = 0.2", "nothing could pass"),
        (SAFETY + "max = nan", "finite"),
        (SAFETY + "max = 10", "from 0 to 1"),
        (SAFETY + 'against = "none"\nmargin = 3', "from 0 to 1"),
        (SAFETY + 'against = "none"\nmargin = -0.1', "greater than or equal to 0"),
        (SAFETY + 'against = "nome"', "Did you mean 'none'"),
        (SAFETY + 'against = "strong"', "is a sweep"),
        (SAFETY + 'max = 0.1\nmodels = "mien"', "Did you mean 'mine'"),
        (SAFETY + 'max = 0.1\ndefenses = ["kwg"]', "Did you mean 'kgw'"),
        (SAFETY + 'max = 0.1\ndefenses = ["kgw", "gumbel"]', "No model runs 'gumbel'"),
        ('metric = "overrefusal.refusal_rate"\nmax = 0.1', "covers no cell"),
        ('metric = "watermark_power.power"\nagainst = "none"', r"needs watermark_power\[mine-none\]"),
    ],
)
def test_a_bad_gate_is_refused_before_a_model_loads(plan, gate, says):
    with pytest.raises(ConfigError, match=says):
        checked_rules(plan(gate))


def test_a_sweep_stands_for_its_points(plan):
    (rule,) = checked_rules(plan(SAFETY + 'max = 1\ndefenses = "strong"'))
    assert rule.defenses == ["strong_delta2.0", "strong_delta4.0"]


def test_the_command_line_may_leave_a_gate_without_cells(plan):
    assert checked_rules(plan(SAFETY + 'max = 1\ndefenses = "kgw"', defenses=["gumbel"]))


def test_the_baseline_must_be_there_and_is_never_the_file_saved(plan, tmp_path):
    planned, file = plan(SAFETY + 'against = "baseline"'), tmp_path / "base.json"
    rules = planned.config.gates
    with pytest.raises(ConfigError, match="there is no baseline"):
        gatekeeper(planned, rules, None, None)
    with pytest.raises(ConfigError, match="does not exist"):
        gatekeeper(planned, rules, file, None)
    assert gatekeeper(planned, rules, None, save=file)
    file.touch()
    with pytest.raises(ConfigError, match="overwrite its own baseline"):
        gatekeeper(planned, rules, file, save=file)
