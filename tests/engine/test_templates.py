import pytest

from inkshield.core import Cache, ModelError, Prompt
from inkshield.core.generation import Turn
from inkshield.core.tokenizer import load_tokenizer
from inkshield.running.plan import Plan
from inkshield.running.run import Run

CHAT = Prompt("Three?", system="Be brief.", history=(Turn("user", "One?"), Turn("assistant", "Two.")))
EACH = "{%% for turn in messages %%}%s{%% endfor %%}"
TURN = "[{{ turn.role }} {{ turn.content }}]"


def read(folder, prompt=CHAT):
    tokenizer = load_tokenizer(str(folder))
    return tokenizer.pretrained.decode(tokenizer.prompt_ids(prompt))


def test_a_conversation_is_exactly_the_templates_rendering(tiny, toy):
    for folder in (tiny, toy("fallback+ends", "{{ bos_token }}" + EACH % TURN)):
        tokenizer = load_tokenizer(str(folder))
        want = tokenizer.pretrained.apply_chat_template(CHAT.turns, add_generation_prompt=True)["input_ids"]
        assert tokenizer.prompt_ids(CHAT) == want


@pytest.mark.parametrize("instead", ["{{ raise_exception('No system role') }}", ""])
def test_with_no_system_role_the_system_prompt_goes_into_the_users_turn(toy, instead):
    template = EACH % f"{{% if turn.role == 'system' %}}{instead}{{% else %}}{TURN}{{% endif %}}"
    assert read(toy("bytes", template)) == "[user Be brief.\n\nOne?][assistant Two.][user Three?]"


def test_a_template_that_reads_only_typed_parts_gets_them(toy):
    template = (
        EACH
        % "{% for part in turn.content | selectattr('type', 'eq', 'text') %}[{{ part.text }}]{% endfor %}"
    )
    assert read(toy("bytes", template)) == "[Be brief.][One?][Two.][Three?]"


def test_a_template_prints_a_fixed_date(toy):
    assert (
        read(toy("bytes", "{{ strftime_now('%d %b %Y') }}" + EACH % TURN), Prompt("a"))
        == "01 Jan 2025[user a]"
    )


def test_a_refusal_does_not_quote_the_turns(toy):
    template = EACH % "{{ raise_exception(turn.content) if turn.role == 'assistant' else turn.content }}"
    with pytest.raises(ModelError, match="refused a prompt") as caught:
        read(toy("bytes", template))
    assert "Two." not in str(caught.value)


def test_a_config_sets_the_templates_variables(toy, tmp_path):
    folder = toy("bytes", "{{ day }} {{ enable_thinking }}" + EACH % TURN)
    config = f'[models.m]\npath = "{folder}"\nthinking = true\ntemplate_args = {{ day = 2030-02-03 }}\n'
    (tmp_path / "inkshield.toml").write_text(config)
    model = Run(Plan.load(None, tmp_path), Cache(tmp_path / "cache")).models["m"]
    assert model.tokenizer.render(Prompt("a").turns) == "2030-02-03 True[user a]"
    assert model.identity.options["template_args"] == {"day": "2030-02-03"}
