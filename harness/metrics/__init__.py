"""Text overlap and degeneracy."""

from inkshield.metrics.copies import Copy, find_copies
from inkshield.metrics.degeneracy import is_degenerate, repetition
from inkshield.metrics.leakage import Limits, Overlap, cover10, nv_recall, overlap, phase1_lcs
from inkshield.metrics.rouge import rouge_l
from inkshield.metrics.text import words

__all__ = [
    "Copy",
    "Limits",
    "Overlap",
    "cover10",
    "find_copies",
    "is_degenerate",
    "nv_recall",
    "overlap",
    "phase1_lcs",
    "repetition",
    "rouge_l",
    "words",
]
