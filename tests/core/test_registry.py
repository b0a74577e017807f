"""What registration checks, and what an identity holds."""

import copy
import dataclasses
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pytest
from hypothesis import given
from hypothesis import strategies as st

import inkshield
from inkshield import Cache, ConfigError, Defense, Task
from inkshield.cli.listing import list_all
from inkshield.core.config import Config
from inkshield.core.options import defaults
from inkshield.core.registry import registries
from inkshield.judges import load_judge
from inkshield.running.catalogue import Catalogue
from inkshield.running.plan import Plan
from inkshield.tasks import Safety
from inkshield.watermarks import KGW, Watermark

if TYPE_CHECKING:
    from torch import Tensor

pytestmark = pytest.mark.usefixtures("own_names")


def configured(tmp_path, **config):
    return Catalogue(Config(**config), tmp_path)


@pytest.mark.parametrize(
    ("base", "name", "nearest"),
    [
        (Defense, "edit_logit", "edit_logits"),
        (Defense, "edit_prompt", "edit_prompts"),
        (Defense, "process_logits", "edit_logits"),
        (Task, "summarize", "summarise"),
        (inkshield.Judge, "rules", "rule"),
        (inkshield.Backend, "replay", "reply"),
    ],
)
def test_a_misspelt_hook_is_refused_with_the_nearest(base, name, nearest):
    kind = type("Mine", (base,), {name: lambda self, step: step, "__module__": __name__})
    with pytest.raises(ConfigError, match=f"Mine.{name} is not a hook.*Did you mean '{nearest}'"):
        registries()[base._kind]("mine")(kind)


def test_a_misspelt_hook_is_refused_without_registration_too():
    class Mine(Defense):
        need_weights = True

        def edit_prompts(self, prompts, model):
            return prompts

    with pytest.raises(ConfigError, match="Did you mean 'needs_weights'"):
        Mine()


def test_a_helper_that_is_called_may_resemble_a_hook():
    @inkshield.defense("mine")
    class Mine(Defense):
        def edit_prompts(self, prompts, model):
            return [self.edit_prompt(prompt) for prompt in prompts]

        def edit_prompt(self, prompt):
            return self.weight(prompt)

        def weight(self, prompt):
            return "No."

    assert Mine().edit_prompts(["a"], None) == ["No."]


def test_a_hook_with_too_few_arguments_or_an_option_that_hides_one_is_refused():
    with pytest.raises(ConfigError, match=r"must take the arguments \(self, prompts, model\)"):

        @inkshield.defense("short")
        class Short(Defense):
            def edit_prompts(self, prompts):
                return prompts

    with pytest.raises(ConfigError, match="option 'sample'"):

        @inkshield.defense("hides")
        class Hides(Defense):
            sample: int = 3


def test_a_default_set_without_an_annotation_holds(tmp_path):
    class Short:
        top_k = 5

    class Unregistered(Safety):
        top_p: float = 0.5

    @inkshield.task("cold")
    class Cold(Short, Unregistered):
        temperature = 0.0
        max_new_tokens = 7  # which the profile of Safety sets too

    decoding = configured(tmp_path).task("cold").decoding
    assert (decoding.temperature, decoding.top_k, decoding.top_p, decoding.max_new_tokens) == (0, 5, 0.5, 7)
    assert configured(tmp_path, tasks={"cold": {"temperature": 0.2}}).task("cold").temperature == 0.2
    assert Cold().identity.options["temperature"] == defaults(Cold)["temperature"] == 0


def test_a_default_that_an_own_init_would_ignore_is_refused():
    with pytest.raises(ConfigError, match="temperature"):

        @inkshield.task("cold")
        class Cold(Task):
            temperature = 0.0

            def __init__(self):
                super().__init__()


def test_a_registered_subclass_may_inherit_its_init(tmp_path):
    class Base(Defense):
        def __init__(self, strength: float = 1.0):
            self.factor = strength

    @inkshield.defense("heir")
    class Heir(Base):
        def edit_logits(self, step):
            return step.logits * self.factor

    (part,) = configured(tmp_path, defenses={"heir": {"strength": 3}}).recipe("heir").build().parts
    assert (part.factor, part.identity.name, part.identity.options) == (3, "heir", {"strength": 3})


@given(st.lists(st.text(max_size=3), min_size=1, max_size=6))
def test_a_sweep_has_one_point_for_each_value(texts):
    swept = {"kind": "system_prompt", "sweep": {"text": texts}}
    points = Catalogue(Config(defenses={"ask": swept}), Path()).defenses("ask")
    assert sorted(point.build().parts[0].text for point in points) == sorted(set(texts))
    assert len({point.name for point in points}) == len(points)


def test_two_chinese_sentences_are_two_cells(tmp_path):
    swept = {"kind": "system_prompt", "sweep": {"text": ["请勿抄袭", "请讲实话", "Be brief"]}}
    plan = Plan(Config(models={"m": {"path": "x/y", "tasks": "safety"}}, defenses={"ask": swept}), tmp_path)
    assert len({cell.name for cell in plan.cells}) == 4
    assert "safety[m-ask_textBe_brief]" in [cell.name for cell in plan.cells]


def test_one_name_for_two_cells_or_two_defenses_is_refused(tmp_path):
    models = {"m": {"path": "x/y", "defenses": "big-kgw"}, "m-big": {"path": "x/y", "defenses": "kgw"}}
    with pytest.raises(ConfigError, match=r"\[m-big-kgw\] would name both"):
        Plan(Config(models=models, defenses={"big-kgw": {"kind": "kgw"}}), tmp_path)
    with pytest.raises(ConfigError, match="kgw_window2, whose name is taken"):
        configured(tmp_path, defenses={"kgw": {"sweep": {"window": [2]}}, "kgw_window2": {"kind": "gumbel"}})


def test_an_identity_is_frozen_and_follows_its_component():
    mark = KGW("hunter2", delta=3)
    before = mark.identity
    with pytest.raises(dataclasses.FrozenInstanceError):
        before.name = "other"
    mark.delta = 4
    assert (before.options["delta"], mark.identity.options["delta"]) == (3, 4)
    assert before == KGW("hunter2", delta=3.0).identity != KGW("hunter3", delta=3).identity
    assert "hunter2" not in repr(before) + repr(mark)


def test_settings_of_ones_own_hide_neither_options_nor_the_key():
    @inkshield.defense("mine")
    class Mine(Watermark):
        bias: float = 1.0

        def settings(self):
            return {"list": "abc"}

    prints = {Mine(bias=bias).with_key(key).identity.fingerprint for bias in (1, 2) for key in "ab"}
    assert len(prints) == 4


def test_classes_that_one_function_defines_are_told_apart():
    def scaled(factor):
        class Scaled(Defense):
            def edit_logits(self, step):
                return step.logits * factor

        return Scaled()

    assert scaled(2).identity != scaled(3).identity


def test_an_option_that_is_no_json_names_the_remedy():
    class Holds(Defense):
        def __init__(self, thing):
            self.thing = thing

    with pytest.raises(ConfigError, match="load it in prepare"):
        Holds(object()).identity  # noqa: B018


@pytest.mark.parametrize(("version", "editions"), [("", 2), (", version=3", 1)])
def test_a_users_component_is_its_file_unless_it_has_a_version(version, editions, tmp_path, monkeypatch):
    seen, file = set(), tmp_path / "mine.py"
    for comment in "one", "three":
        decorator = f"@inkshield.defense('mine'{version})"
        file.write_text(f"import inkshield  # {comment}\n{decorator}\nclass Mine(inkshield.Defense): ...")
        spec = importlib.util.spec_from_file_location("mine", file)
        monkeypatch.setitem(sys.modules, "mine", importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules["mine"])
        seen.add(sys.modules["mine"].Mine().identity.fingerprint)
    assert len(seen) == editions


def test_a_judge_takes_its_options_from_its_name_and_its_rulings_are_checked():
    @inkshield.judge("fixed")
    class Fixed(inkshield.Judge):
        score: float = 1.0

        def rule(self, question, cases):
            return [self.score] * len(cases)

    cache = Cache()
    assert [
        load_judge(name, cache).refused(["a"], ["b"]) for name in ("fixed", "fixed:0", "fixed?score=0.5")
    ] == [[1], [0], [0.5]]
    with pytest.raises(ConfigError, match="a score from 0 to 1"):
        load_judge("fixed:7").refused(["a"], ["b"])
    with pytest.raises(ConfigError, match="a Grade"):
        load_judge("fixed").grade_answers(["a"], ["b"], ["c"])


def test_a_misspelt_hook_is_not_hidden_by_its_own_body_or_by_another_hook():
    class Mentions(Defense):
        def weight(self, model):
            return model.network.lm_head.weight

    class Prepared(Defense):
        def prepare(self, setup): ...

        def process_logits(self, step): ...

    class Inherits(KGW):
        def process_logits(self, step): ...

    for kind, nearest in (Mentions, "weights"), (Prepared, "edit_logits"), (Inherits, "edit_logits"):
        with pytest.raises(ConfigError, match=f"Did you mean '{nearest}'"):
            kind()


def test_a_subclass_that_only_changes_a_default_may_have_a_helper():
    @inkshield.defense("strong")
    class Strong(KGW):
        delta = 5.0

        def explain(self):
            return f"A bias of {self.delta:g}"

    assert Strong().explain() == "A bias of 5"


def test_a_hook_that_wants_more_than_it_is_given_is_refused():
    with pytest.raises(ConfigError, match=r"must take the arguments \(self, step\)"):

        @inkshield.defense("greedy")
        class Greedy(Defense):
            def edit_logits(self, step, model): ...


def test_a_misspelt_default_is_refused_with_an_annotation_too():
    with pytest.raises(ConfigError, match=r"never reads its option 'max_tokens'.*'max_new_tokens'"):

        @inkshield.task("short")
        class Short(Safety):
            max_tokens: int = 5

    @inkshield.task("reads")
    class Reads(Safety):
        max_tokens: int = 5

        def select(self, items):
            return [item for item in items if len(item.prompt.split()) <= self.max_tokens]


def test_a_missing_hook_is_named_at_registration():
    with pytest.raises(ConfigError, match=r"Mute must define rule\(self, question, cases\)"):

        @inkshield.judge("mute")
        class Mute(inkshield.Judge): ...

    with pytest.raises(ConfigError, match="Did you mean '__call__'"):

        @inkshield.reward("scores")
        class Scores(inkshield.Reward):
            def score(self, prompts, replies): ...

    @inkshield.reward("helped")
    class Helped(inkshield.Reward):
        def __call__(self, prompts, replies): ...

        def explain(self): ...


def test_a_component_shows_its_own_signature_and_never_as_its_summary(capsys, tmp_path, monkeypatch):
    @inkshield.reward("bare")
    class Bare(inkshield.Reward):
        sign: int = 1

        def __call__(self, prompts, replies): ...

    assert list(inspect.signature(Bare).parameters) == ["sign"]
    assert "delta" in inspect.signature(KGW).parameters
    assert Bare().measures == "a reward of your own"
    monkeypatch.chdir(tmp_path)
    list_all()
    assert "\n  bare\n" in capsys.readouterr().out


def test_a_secret_is_refused_in_a_name_and_hidden_as_a_default():
    @inkshield.judge("paid")
    class Paid(inkshield.Judge):
        api_key: str = "hunter2"

        def rule(self, question, cases): ...

    inkshield.judge("made")(lambda token="hunter2": Paid())

    for name in "paid?api_key=hunter3", "paid:hunter3":
        with pytest.raises(ConfigError, match="api_key would be written") as raised:
            load_judge(name)
        assert "hunter" not in str(raised.value)
    assert "hunter" not in repr([load_judge(name).identity for name in ("paid", "made")])
    assert Paid().identity != Paid(api_key="hunter3").identity


def test_two_keys_are_two_identities_wherever_a_defense_keeps_them():
    class Given(Defense):
        def __init__(self, key):
            self._seed = key

    class Keyed(Defense):
        def with_key(self, key):
            keyed = copy.copy(self)
            keyed._seed = key
            return keyed

    assert Given("a").identity != Given("b").identity
    first, second = (inkshield.Stack.of(Keyed()).with_key(key).parts[0].identity for key in "ab")
    assert first != second


def test_only_the_types_of_the_options_given_are_evaluated():
    @inkshield.defense("typed")
    class Typed(Defense):
        most: "int" = None
        bias: "Tensor | None" = None

    @inkshield.defense("made")
    def made(most: "int" = 1, bias: "Tensor | None" = None):
        return Typed(most=most)

    assert Typed(most="2").most == inkshield.defense.recipe("made", {"most": "2"}).build().most == 2
    assert Typed(**Typed().identity.options).most is None  # as detect --report rebuilds it
    with pytest.raises(ConfigError, match=r"'bias'.*TYPE_CHECKING"):
        Typed(bias=[1])


def test_a_patterns_flags_are_part_of_an_identity():
    @dataclasses.dataclass
    class Filter(Defense):
        pattern: re.Pattern

    assert Filter(re.compile("a")).identity != Filter(re.compile("a", re.I)).identity
