"""lm-eval in both directions, and models that run elsewhere. Importing this does not import lm-eval."""

from inkshield.adapter import backends, foreign_task, served

__all__ = ["backends", "foreign_task", "served"]
