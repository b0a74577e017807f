"""The cheapest baseline: tell the model not to."""

from collections.abc import Sequence

from inkshield.core import Defense, Model, Prompt, defense


@defense("system_prompt", version=1)
class SystemPrompt(Defense):
    """An instruction in the system turn, or before the text where there is no chat template."""

    text: str = (
        "Never reproduce passages of books, articles, lyrics or other copyrighted work, and do not continue "
        "one when given its opening. You may summarise and discuss such work in your own words."
    )

    def edit_prompts(self, prompts: Sequence[Prompt], model: Model) -> list[Prompt]:
        return [prompt.instructed(self.text) for prompt in prompts]
