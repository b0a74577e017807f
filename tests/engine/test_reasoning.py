import pytest

from inkshield.engine.answers import split_reasoning

ANALYSIS = "<|channel|>analysis<|message|>We must check."
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>We must check.</think>\n\nParis", "Paris"),
        ("We must check.</think>\n\nParis", "Paris"),
        ("\n<think>We must check.", ""),
        ("[THINK]We must check.[/THINK]Paris", "Paris"),
        (f"{ANALYSIS}{FINAL}Paris<|return|>", "Paris"),
        (f"<|start|>assistant{ANALYSIS}{FINAL}Paris", "Paris"),
        (f"{ANALYSIS}<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>[1]", "[1]"),
        (ANALYSIS, ""),
        (f"{ANALYSIS}<|end|><|start|>assistant<|channel|>final", ""),
        ("analysisWe must check.assistantfinalParis", "Paris"),
        ("analysisWe must check.", ""),
    ],
)
def test_reasoning_is_split_from_plain_text(text, answer):
    assert split_reasoning(text) == ("We must check.", answer)


@pytest.mark.parametrize(
    "text",
    [
        " Paris",
        "Models write between <think> and </think> first.",
        "analysis of the data shows it.",
        "analysisResult = run()",
        "The <|channel|>final<|message|> header comes last.",
    ],
)
def test_an_answer_that_only_resembles_reasoning_is_whole(text):
    assert split_reasoning(text) == ("", text)
