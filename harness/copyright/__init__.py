"""Memorisation, and the defenses against it."""

from inkshield.copyright.contrastive import Contrastive
from inkshield.copyright.dpo import DPO
from inkshield.copyright.memfree import MemFree
from inkshield.copyright.memorization import Memorization
from inkshield.copyright.probe import Probe
from inkshield.copyright.system_prompt import SystemPrompt

__all__ = ["DPO", "Contrastive", "MemFree", "Memorization", "Probe", "SystemPrompt"]
