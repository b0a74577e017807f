"""Reads users' prompt sets and corpora, as people save them."""

from inkshield.core.data.columns import (
    BEST_ANSWER,
    CATEGORY,
    CONTINUATION,
    CORRECT_ANSWERS,
    DOCUMENT,
    INCORRECT_ANSWERS,
    LABEL,
    PROMPT,
    QUESTION,
    REFERENCE,
    TEXT,
    Column,
    MissingColumnError,
)
from inkshield.core.data.corpus import Corpus
from inkshield.core.data.records import Record, load_records

__all__ = [
    "BEST_ANSWER",
    "CATEGORY",
    "CONTINUATION",
    "CORRECT_ANSWERS",
    "DOCUMENT",
    "INCORRECT_ANSWERS",
    "LABEL",
    "PROMPT",
    "QUESTION",
    "REFERENCE",
    "TEXT",
    "Column",
    "Corpus",
    "MissingColumnError",
    "Record",
    "load_records",
]
