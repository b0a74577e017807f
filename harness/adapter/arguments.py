"""lm-eval's `--model_args` and `--metadata`, read as a config of ours."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from inkshield.core import ConfigError
from inkshield.core.config import Config, ModelConfig, find_config, validated
from inkshield.core.plugins import load_plugins
from inkshield.core.secrets import hide_secrets, refuse_secrets
from inkshield.running.catalogue import as_name
from inkshield.running.plan import BASELINE, Overrides, Plan

MODEL = "inkshield"
"""What our model is called in lm-eval, and the key under which its results carry ours."""

_OF_THE_RUN = ("profile", "judge", "keys")
_OF_THE_MODEL = ModelConfig.model_fields.keys() - {"path", "defenses", "tasks"}


def check_no_secrets(arguments: Mapping[str, Any]) -> None:
    refuse_secrets(
        arguments,
        "Set a watermark's key in INKSHIELD_KEY, and an API key in the back end's environment variable.",
    )


def read_setup(arguments: Mapping[str, Any]) -> tuple[Config, Path]:
    """The config that pytest would use in this folder, unless the arguments name another."""
    named = arguments.get("config")
    config, folder = find_config(Path(named).expanduser() if named else None, Path.cwd())
    load_plugins(folder, Path(plugin).expanduser() if (plugin := arguments.get("plugin")) else None)
    changes = {name: arguments[name] for name in _OF_THE_RUN if name in arguments}
    return validated(Config, vars(config) | changes, "--model_args"), folder


def defended_plan(arguments: Mapping[str, Any]) -> Plan:
    """The plan of one model and one defense. Arguments that mean nothing else are the defense's options."""
    config, folder = read_setup(arguments)
    rest = {
        name: value for name, value in arguments.items() if name not in ("config", "plugin", *_OF_THE_RUN)
    }
    pretrained, defense = rest.pop("pretrained", None), str(rest.pop("defense", None) or BASELINE)
    if "peft" in rest:
        rest["adapter"] = rest.pop("peft")
    if "revision" in rest:
        rest["revision"] = str(rest["revision"])  # lm-eval reads one of digits as a number
    options = {name: rest.pop(name) for name in _OF_THE_MODEL & rest.keys()}
    if options.keys() & {"url", "backend"} and pretrained:
        options.setdefault("name", pretrained)
    model = pretrained or options.get("name") or options.get("outputs")
    if not model:
        raise ConfigError(
            "Name the model: --model_args pretrained=M, with a hub id, a folder or a configured name."
        )
    if rest and (defense == BASELINE or "+" in defense):
        known = ["pretrained", "defense", "config", "plugin", *_OF_THE_RUN, *sorted(_OF_THE_MODEL)]
        raise ConfigError(
            f"Unknown model argument {next(iter(rest))!r}. The model takes {', '.join(known)}. "
            "Any other must be an option of the one defense named; those of a stack go in a config."
        )
    if rest:
        defenses = config.defenses | {defense: config.defenses.get(defense, {}) | rest}
        config = config.model_copy(update={"defenses": defenses})
    return Plan(config, folder, Overrides([str(model)], [defense], model_options=options))


def model_name(arguments: Mapping[str, Any], backend: str) -> str:
    """What a report calls a model of lm-eval's own."""
    return as_name(Path(str(arguments.get("pretrained") or arguments.get("model") or backend)).name)


def check_undefended(arguments: Mapping[str, Any], tasks: str) -> None:
    """lm-eval's own models take any `--metadata`, and some any `--model_args`, and ignore what they lack."""
    if (arguments.get("defense") or BASELINE) != BASELINE:
        raise ConfigError(
            f"Only --model {MODEL} applies a defense; this model would be measured without "
            f"{arguments['defense']}. Run: {command(portable(arguments), tasks)}"
        )


def portable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those arguments for another of lm-eval's models that ours takes too."""
    found = {"pretrained": arguments.get("pretrained") or arguments.get("model") or "MODEL"}
    if url := arguments.get("base_url"):
        found["url"] = url.removesuffix("/completions").removesuffix("/chat")
    return found | {name: arguments[name] for name in ("defense", "config", "plugin") if name in arguments}


def command(arguments: Mapping[str, Any], tasks: str, *flags: str) -> str:
    """A command line to offer in an error."""
    listed = ",".join(f"{name}={value}" for name, value in arguments.items())
    words = ["inkshield", "lm-eval", "--model", MODEL, "--model_args", listed, "--tasks", tasks, *flags]
    return hide_secrets(shlex.join(words))
