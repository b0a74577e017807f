"""The names of the top-level package: all that it takes to write a task or a defense."""

from inkshield.core.context import Context, Setup
from inkshield.core.data import Column
from inkshield.core.defense import Defense, Detection, Row, Step
from inkshield.core.errors import InkshieldError, NotApplicableError
from inkshield.core.generation import Decoding, Generation, Prompt
from inkshield.core.registry import defense, edit, task
from inkshield.core.task import UNBOUNDED, Item, Metric, Request, Score, Task

__all__ = [
    "UNBOUNDED",
    "Column",
    "Context",
    "Decoding",
    "Defense",
    "Detection",
    "Generation",
    "InkshieldError",
    "Item",
    "Metric",
    "NotApplicableError",
    "Prompt",
    "Request",
    "Row",
    "Score",
    "Setup",
    "Step",
    "Task",
    "defense",
    "edit",
    "task",
]
