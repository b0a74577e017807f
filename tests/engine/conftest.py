import functools
import json
import string
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from inkshield import Defense
from inkshield.core.bundled import bundled

SPECIAL = ["</s>", "<s>", "<unk>", "<|im_end|>", "<think>", "</think>"]
SPECIAL += [f"<|{name}|>" for name in ("start", "channel", "message", "end")]


@pytest.fixture
def small_tokenizer():
    """One token for each byte, and an end token with id 0."""
    alphabet = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")


def _family(name, texts):
    """`bytes` is GPT-2's kind, `unigram` T5's and `fallback` Llama 2's. `+ends` adds both special tokens."""
    kind, _, ends = name.partition("+")
    options = {"vocab_size": 900, "special_tokens": SPECIAL, "show_progress": False}
    if kind == "bytes":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        backend.train_from_iterator(texts, trainers.BpeTrainer(initial_alphabet=alphabet, **options))
    else:
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        lines = [line for text in texts for line in text.splitlines()]
        backend.train_from_iterator(lines, trainers.BpeTrainer(**options))
        learnt = json.loads(backend.to_str())["model"]
        vocabulary = learnt["vocab"]
        if kind == "unigram":
            pieces = {**vocabulary, **dict.fromkeys(string.printable[:-3].replace(" ", "") + "終わり")}
            backend.model = models.Unigram([(piece, -1.0) for piece in pieces], SPECIAL.index("<unk>"))
        else:
            vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
            merges = [tuple(merge) for merge in learnt["merges"]]
            backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
            backend.add_special_tokens(SPECIAL)
            backend.normalizer = normalizers.Sequence(
                [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
            )
            steps = [
                decoders.Replace("▁", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1),
            ]
            backend.decoder = decoders.Sequence(steps)
    if ends:
        backend.post_processor = processors.TemplateProcessing("<s> $A </s>", None, [("</s>", 0), ("<s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """`toy(family, template)`: the folder of a random Llama with such a tokenizer."""
    texts = [file.read_text() for file in sorted(Path(bundled("corpus")).rglob("*.txt"))]
    texts.append("She opened the wind window. He counted seven.\n" * 200)

    @functools.cache
    def make(family="bytes", template=None):
        folder, tokenizer = tmp_path_factory.mktemp("toy"), _family(family, texts)
        tokenizer.chat_template = template
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        torch.manual_seed(0)
        config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=0, initializer_range=0.1, **sizes)
        LlamaForCausalLM(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(params=["bytes", "bytes+ends", "unigram", "fallback+ends"])
def family(request):
    return request.param


@pytest.fixture(scope="session")
def scripted():
    """`scripted(model, prompt, reply)`: the generation of a model that is made to write `reply` and end."""

    class Script(Defense):
        def __init__(self, ids):
            self.ids = ids

        def sample(self, step):
            return torch.tensor([[*self.ids, 0][len(row.token_ids)] for row in step.rows])

    def say(model, prompt, reply, **options):
        ids = model.tokenizer.encode([reply], continuing=True)[0] if isinstance(reply, str) else reply
        return model.generate([prompt], Script(ids), **options)[0]

    return say
