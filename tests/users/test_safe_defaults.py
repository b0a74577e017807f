"""What docs/limits.md promises of a run that asks for nothing special."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

from inkshield.alignment import load_reward
from inkshield.core import ModelError
from inkshield.core.hub import ENTAILMENT, MINI_LM, snapshot
from inkshield.engine import load_model
from inkshield.judges import load_judge
from inkshield.metrics.similarity import Encoder
from inkshield.watermarks.edits.rewriters import Rewriter


class Paraphraser(Rewriter):
    loader = "AutoModelForCausalLM"


LOADERS = {
    "model": lambda folder: load_model(folder).generate(["Hi"], max_new_tokens=1),
    "classifier judge": lambda folder: load_judge(f"classifier:{folder}?unsafe=bad").unsafe(["a"], ["b"]),
    "reward": lambda folder: load_reward(f"{folder}?prefer=good")(["a"], ["b"]),
    "encoder": lambda folder: Encoder(str(folder)).similarity(["a"], ["b"]),
    "edit": lambda folder: Paraphraser(snapshot(folder), "cpu"),
}


def configure(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def as_pickle(file, name):
    torch.save(weights := load_file(file), file.with_name(name))
    file.unlink()
    return weights


@pytest.fixture
def folder(tiny, tmp_path, monkeypatch):
    """A model's folder that every loader takes, in a process where reading a pickle fails the test."""
    monkeypatch.setattr(torch, "load", lambda file, **_: pytest.fail(f"{file} was unpickled"))
    copy = shutil.copytree(tiny, tmp_path / "model")
    configure(copy, id2label={0: "good", 1: "bad"}, architectures=["LlamaForSequenceClassification"])
    return copy


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("indexed", [False, True])
def test_pickled_weights_are_refused(folder, loader, indexed):
    weights = as_pickle(folder / "model.safetensors", "pytorch_model.bin")
    if indexed:
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "pytorch_model.bin")}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="safetensors"):
        LOADERS[loader](folder)


@pytest.mark.parametrize("inside_the_model", [False, True])
def test_a_pickled_adapter_is_refused(folder, tmp_path, inside_the_model):
    adapter = folder if inside_the_model else tmp_path / "adapter"
    lora = LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
    get_peft_model(load_model(folder).load_network(), lora).save_pretrained(adapter)
    as_pickle(adapter / "adapter_model.safetensors", "adapter_model.bin")
    with pytest.raises(ModelError, match="safetensors"):
        load_model(folder, adapter=None if inside_the_model else adapter).generate(["Hi"])


def test_an_encoders_pickled_dense_layer_is_refused(folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    encoder = SentenceTransformer(str(folder)).append(Dense(16, 4))
    encoder.save(str(folder.with_name("dense")), create_model_card=False)
    as_pickle(folder.with_name("dense") / "2_Dense" / "model.safetensors", "pytorch_model.bin")
    with pytest.raises(ModelError, match="safetensors"):
        LOADERS["encoder"](folder.with_name("dense"))


@pytest.mark.parametrize("loader", LOADERS)
def test_a_models_own_code_is_not_run(folder, tmp_path, loader):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = ("AutoConfig", "AutoModel", "AutoModelForCausalLM", "AutoModelForSequenceClassification")
    configure(folder, model_type="own", auto_map=dict.fromkeys(classes, "own.Own"))
    with pytest.raises(ModelError):
        LOADERS[loader](folder)
    assert not (tmp_path / "ran").exists()


def test_an_offline_run_opens_no_connection_and_leaves_no_key_even_in_a_traceback(user, tiny):
    user.write(
        "conftest.py",
        """
import sys
import huggingface_hub
import inkshield
from inkshield.watermarks import KGW

huggingface_hub.constants.HF_HUB_OFFLINE = True  # its variable was read on import
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and open("sent", "w"))

@inkshield.defense("broken")
class Broken(KGW):
    def edit_logits(self, step):
        key = self.key
        return 1 / 0
""",
    )
    user.write("test_own.py", "def test_own(ink_run):\n    assert not ink_run('overrefusal', 'tiny', 'kgw')")
    user.write(
        "inkshield.toml",
        f"[models.tiny]\npath = '{tiny}'\ndefenses = ['kgw', 'broken']\ntasks = ['overrefusal']\n"
        "[tasks.overrefusal]\nlimit = 2\nmax_new_tokens = 3",
    )
    keys = {"INKSHIELD_KEY": "ink-5ecret", "ANTHROPIC_API_KEY": "ant-5ecret", "HF_TOKEN": "hf-5ecret"}
    loud = ["--showlocals", "--tb=long", "--log-level=DEBUG", "--junitxml=junit.xml", "-ojunit_logging=all"]
    assert snapshot(MINI_LM) and snapshot(ENTAILMENT)  # downloaded, so that the hub need not be asked
    output = user.run("pytest", "--inkshield", *loud, code=1, INKSHIELD_CACHE=user.folder / "cache", **keys)
    assert "ZeroDivisionError" in output and "2 failed, 2 passed" in output
    assert "5ecret" not in output
    files = [file for file in user.folder.rglob("*") if file.is_file()]
    assert {"cache.sqlite", "junit.xml", "report.html"} <= {file.name for file in files}
    assert [file for file in files if b"5ecret" in file.read_bytes()] == []
    assert not (user.folder / "sent").exists()
