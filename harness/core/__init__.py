"""What a component is, and what a run lends to it. These names are also those of `inkshield` itself."""

from inkshield.core.cache import Cache
from inkshield.core.components import Component
from inkshield.core.curves import Axis, Curve, Point
from inkshield.core.data import Column, Corpus
from inkshield.core.defenses import Defense, Detection, Row, Step, defense
from inkshield.core.errors import ConfigError, DataError, InkshieldError, ModelError, NotApplicableError
from inkshield.core.generation import Decoding, Generation, Prompt, Turn
from inkshield.core.identity import Identity
from inkshield.core.judges import Case, Grade, Judge, SceneGrade, Verdict, judge
from inkshield.core.protocols import Model, Setup
from inkshield.core.rewards import Reward, reward
from inkshield.core.stack import Stack
from inkshield.core.tasks import (
    UNBOUNDED,
    Context,
    Findings,
    Item,
    Metric,
    Request,
    Score,
    Scored,
    Task,
    task,
)
from inkshield.core.tokenizer import Tokenizer

__all__ = [
    "UNBOUNDED",
    "Axis",
    "Cache",
    "Case",
    "Column",
    "Component",
    "ConfigError",
    "Context",
    "Corpus",
    "Curve",
    "DataError",
    "Decoding",
    "Defense",
    "Detection",
    "Findings",
    "Generation",
    "Grade",
    "Identity",
    "InkshieldError",
    "Item",
    "Judge",
    "Metric",
    "Model",
    "ModelError",
    "NotApplicableError",
    "Point",
    "Prompt",
    "Request",
    "Reward",
    "Row",
    "SceneGrade",
    "Score",
    "Scored",
    "Setup",
    "Stack",
    "Step",
    "Task",
    "Tokenizer",
    "Turn",
    "Verdict",
    "defense",
    "judge",
    "reward",
    "task",
]
