"""lm-eval in both directions. Importing this does not import lm-eval."""

from inkshield.adapter.foreign_task import ForeignTask

__all__ = ["ForeignTask"]
