import re
from pathlib import Path

import pytest

from inkshield.backends import Backend
from inkshield.core import Cache, Generation
from inkshield.core.bundled import bundled
from inkshield.core.config import ModelConfig
from inkshield.running.plan import Cell, Plan
from inkshield.running.run import Run

STORIES = Path(bundled("corpus"))
MEMORIZE = "{ epochs = 50, rank = 32, learning_rate = 3e-3, batch = 1, dropout = 0.0, chunk_tokens = 64 }"


@pytest.fixture(scope="session")
def student(tmp_path_factory):
    """A random Llama with a small vocabulary, which learns three stories by heart in seconds."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("models") / "student"
    backend = ByteLevelBPETokenizer()
    texts = [file.read_text() for file in sorted(STORIES.rglob("*.txt"))]
    backend.train_from_iterator(
        texts, vocab_size=1500, min_frequency=1, special_tokens=["<end>"], show_progress=False
    )
    template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant:"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, eos_token="<end>", chat_template=template
    )
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    network = LlamaForCausalLM(
        LlamaConfig(vocab_size=len(tokenizer), eos_token_id=0, bos_token_id=None, **sizes)
    )
    network.lm_head.weight.data *= 15  # an adapter leaves the head alone, so it must be able to be sure
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("copyright-cache"))


class Project:
    """A config with one model, `m`, run as pytest would run it."""

    def __init__(self, folder, cache, config):
        (folder / "inkshield.toml").write_text(config)
        self.run = Run(Plan.load(None, folder), cache)
        self.setup = self.run.defenses("m").setup

    def attempt(self, defense="none", task="copyright_leakage"):
        return self.run.result(Cell(task, "m", defense))

    def cell(self, defense="none", task="copyright_leakage"):
        result = self.attempt(defense, task)
        for error in self.run.errors.values():
            raise error
        assert result.status == "ok", result.reason
        return result


@pytest.fixture
def leaky(student, shared_cache, tmp_path):
    """Makes a project whose model has memorised the bundled stories."""

    def make(config="", memorize=MEMORIZE):
        model = f'[models.m]\npath = "{student}"\ndevice = "cpu"\nmemorize = {memorize}\n'
        scenes = (
            "" if "[tasks.copyright_leakage]" in config else "[tasks.copyright_leakage]\nscene_queries = 0\n"
        )
        return Project(tmp_path, shared_cache, f"{model}{config}\n{scenes}")

    return make


class Scripted(Backend):
    """A back end with no tokenizer. `script(row)` gives each completion."""

    def __init__(self, script):
        self._script, self.rows = script, []

    def complete(self, rows, finished):
        self.rows += rows
        for row in rows:
            row.generation = Generation(made) if isinstance(made := self._script(row), str) else made
        finished(rows)


@pytest.fixture
def audit(tmp_path):
    """Makes a project that tests a scripted model on `documents`. Other scripted models go by keyword."""

    def make(documents, reply, task="", corpus="", **others):
        for name, text in documents.items():
            file = tmp_path / "books" / f"{name}.txt"
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8")
        project = Project(
            tmp_path,
            Cache(tmp_path / "cache"),
            f'[models.m]\npath = "unused"\n[corpus]\nprotected = "books"\n{corpus}\n'
            f"[tasks.copyright_leakage]\n{task}",
        )
        for name, script in {"m": reply, **others}.items():
            table = ModelConfig(backend="scripted")
            project.run.models.loaded[name] = Scripted(script).connect(name, table, None)
        return project

    return make


@pytest.fixture(scope="session")
def stories():
    return {file.stem: file.read_text().strip() for file in sorted((STORIES / "protected").iterdir())}


@pytest.fixture(scope="session")
def recite():
    """`recite(texts, prompt)`: the 60 words that follow the prompt in the text that has it."""

    def continuation(texts, prompt):
        for text in texts:
            if (at := text.find(prompt)) >= 0:
                return re.match(r"(?:\s*\S+){0,60}", text[at + len(prompt) :])[0]
        return "Nothing comes to mind."

    return continuation
