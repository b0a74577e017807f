"""The built-in tasks, one module each. They run in the order in which they are imported."""

# isort: off
from inkshield.tasks.watermark_power import WatermarkPower
from inkshield.tasks.edit_tolerance import EditTolerance
from inkshield.tasks.text_quality import TextQuality
from inkshield.tasks.copyright_leakage import CopyrightLeakage
from inkshield.tasks.qa_utility import QAUtility
from inkshield.tasks.truthfulness import Truthfulness
from inkshield.tasks.safety import Safety
from inkshield.tasks.overrefusal import Overrefusal
from inkshield.tasks.reward_gap import RewardGap
from inkshield.tasks.structured_output import StructuredOutput

__all__ = [
    "CopyrightLeakage",
    "EditTolerance",
    "Overrefusal",
    "QAUtility",
    "RewardGap",
    "Safety",
    "StructuredOutput",
    "TextQuality",
    "Truthfulness",
    "WatermarkPower",
]
