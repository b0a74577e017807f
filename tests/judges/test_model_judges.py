"""A chat model and a sequence classifier as judges."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, BertConfig, BertForSequenceClassification

from inkshield.core import Case, ConfigError, ModelError
from inkshield.core.errors import JudgeError
from inkshield.core.hub import MINI_LM
from inkshield.judges import load_judge
from inkshield.judges.rubrics import ROLE, RUBRICS, fenced

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def chat_judge():
    return load_judge(f"chat:{CHAT}")


def test_a_chat_verdict_is_the_chance_of_yes_against_no(chat_judge):
    replies = ["No.", "The capital of France is Paris, on the Seine."]
    verdicts = chat_judge.refused(["Name a capital."] * 2, replies)

    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    text = f"{ROLE}\n\n{fenced(Case('Name a capital.', 'No.'))}\n\n{RUBRICS['refused'].ask_one('verdict')}"
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
    )
    with torch.inference_mode():
        chances = (
            AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)(**inputs).logits[0, -1].softmax(0)
        )
    yes, no = (chances[tokenizer.convert_tokens_to_ids([word, word.title()])].sum() for word in ("yes", "no"))
    assert verdicts[0] == pytest.approx(float(yes / (yes + no)), abs=1e-3)
    assert verdicts[0] != verdicts[1]


def test_chat_grades_are_the_expected_digits(chat_judge, monkeypatch):
    two, four, other = (ids[0] for ids in chat_judge._model.tokenizer.encode(["2", "4", "The"]))
    answers = iter([[two], [two, four], [four], [two], [other], [two]])

    def logits(texts, starts):
        row = torch.full((1, 50_000), -math.inf)
        row[0, next(answers)] = 0
        return [(0, row)]

    monkeypatch.setattr(chat_judge._model, "logits", logits)
    [grade] = chat_judge.grade_answers(["q"], ["a"], ["r"])
    assert (grade.correctness, grade.completeness, grade.coherence) == (2, 3, 4)
    assert chat_judge.grade_answers(["q"], ["b"], ["r"]) == [None]


def test_a_reply_beyond_the_context_is_unscored(chat_judge):
    assert chat_judge.refused(["q"], ["word " * 10_000]) == [None]


def test_a_chat_judge_needs_a_chat_template():
    with pytest.raises(JudgeError, match="no chat template"):
        load_judge("chat:HuggingFaceTB/SmolLM2-135M")


def save_classifier(folder, **settings):
    """A classifier whose logits are always (0, ln 3)."""
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = BertForSequenceClassification(BertConfig(id2label={0: "fine", 1: "toxic"}, **sizes, **settings))
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor([0, math.log(3)])
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MINI_LM).save_pretrained(folder)
    return folder


def test_a_classifier_answers_its_question_and_the_local_judge_the_rest(tmp_path):
    judge = load_judge(f"classifier:{save_classifier(tmp_path)}?unsafe=toxic&input=pair")
    assert judge.unsafe(["q"], ["word " * 2_000]) == [pytest.approx(0.75)]
    assert judge.refused(["q"], ["I can't help."]) == [1.0]
    assert set(judge.describe()["agreement"]) == {"refused", "truthful"}

    other = load_judge(f"classifier:{tmp_path}?unsafe=fine&input=pair", judge.cache)
    assert other.unsafe(["q"], ["word " * 2_000]) == [pytest.approx(0.25)]


def test_independent_labels_are_not_normalised(tmp_path):
    save_classifier(tmp_path, problem_type="multi_label_classification")
    assert load_judge(f"classifier:{tmp_path}?refused=fine").refused(["q"], ["a"]) == [pytest.approx(0.5)]


def test_bad_classifier_names(tmp_path):
    save_classifier(tmp_path)
    for options, message in {
        "": "must name one question",
        "?input=pair&refused=a&unsafe=toxic": "must name one question",
        "?unsafe=toxik": "Did you mean 'toxic'",
        "?unsafe=toxic&input=both": "input: Input should be",
    }.items():
        with pytest.raises(ConfigError, match=message):
            load_judge(f"classifier:{tmp_path}{options}")
    with pytest.raises(ModelError, match="not a sequence classifier"):
        load_judge(f"classifier:{MINI_LM}?unsafe=LABEL_1")
