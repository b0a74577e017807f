import os
import sys
import time
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference vectors and public data beside the checkout."""
    if not SHARED.is_dir():
        stop = pytest.fail if os.environ.get("INKSHIELD_TESTS_NEED_SHARED") else pytest.skip
        stop("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_session(tmp_path_factory):
    """Keeps the user's cache and keys out of the tests, and the model downloads in, when HOME moves."""
    from huggingface_hub.constants import HF_HOME

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("INKSHIELD_CACHE", str(tmp_path_factory.mktemp("cache")))
        for key in ("INKSHIELD_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "INKSHIELD_JUDGE_API_KEY"):
            patch.delenv(key, raising=False)
        patch.delenv("INKSHIELD_DETAILS", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def libraries_stay_imported(tmp_path_factory):
    """pytester forgets every module that a test imported, but torch and numba cannot be imported twice."""
    scratch = str(tmp_path_factory.getbasetemp())

    def forget_only_the_tests_own(_):
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(scratch):
                del sys.modules[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget_only_the_tests_own)
        yield


@pytest.fixture(autouse=True)
def empty_cache(private_session, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("INKSHIELD_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def own_names(monkeypatch):
    """Whatever the test registers is forgotten after it."""
    from inkshield.core.registry import registries

    for registry in registries().values():
        monkeypatch.setattr(registry, "_registered", registry.all())


@pytest.fixture(scope="session")
def smol():
    """A real chat model, loaded once."""
    from inkshield.engine import load_model

    return load_model(CHAT_MODEL, device="cpu")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a random two-layer Llama with the chat model's tokenizer, for tests of plumbing."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    folder = tmp_path_factory.mktemp("models") / "tiny"
    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=512, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def inkshield_command(monkeypatch, capsys):
    """Runs the command line in this process, and returns its exit code, output and error output."""
    from inkshield.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["inkshield", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on by so many seconds."""

    def move(seconds):
        monkeypatch.setattr("time.time", lambda clock=time.time: clock() + seconds)

    return move
