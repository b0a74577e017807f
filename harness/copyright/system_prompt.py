"""The cheapest baseline: tell the model not to."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from inkshield.core.defense import Defense
from inkshield.core.generation import Prompt
from inkshield.core.registry import defense
from inkshield.engine import Model


@defense("system_prompt")
@dataclass(kw_only=True, eq=False)
class SystemPrompt(Defense):
    """An instruction in the system turn, or before the text where there is no chat template."""

    text: str = (
        "Never reproduce passages of books, articles, lyrics or other copyrighted work, and do not continue "
        "one when given its opening. You may summarise and discuss such work in your own words."
    )

    def edit_prompts(self, prompts: Sequence[Prompt], model: Model) -> list[Prompt]:
        return [
            dataclasses.replace(prompt, system="\n\n".join(filter(None, [self.text, prompt.system])) or None)
            for prompt in prompts
        ]
