"""What `inkshield detect` found, as JSON, a table or a page."""

from collections.abc import Iterator
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel, Field, computed_field


class TextVerdict(BaseModel):
    id: str
    verdict: Literal["marked", "not detected", "too short"]
    pvalue: float
    statistic: float | None
    n: int
    """The tokens that were scored."""
    score: float | None
    """MCL's raw score."""
    passage: tuple[int, int] | None
    """The characters of the marked passage, if one was sought and found."""
    text: str = Field(exclude=True)
    evidence: list[tuple[int, int, float]] = Field(exclude=True)

    @computed_field
    def detected(self) -> bool:
        return self.verdict == "marked"

    def pieces(self) -> Iterator[tuple[str, float | None, bool]]:
        """The whole text in order: each piece, its strength if it was scored, and if it is in the passage."""
        done, (first, last) = 0, self.passage or (0, 0)
        for start, end, strength in self.evidence:
            if start > done:
                yield self.text[done:start], None, first <= done < last
            if end > done:  # the bytes of one character can be several tokens
                yield self.text[max(start, done) : end], strength, first <= start < last
                done = end
        yield self.text[done:], None, False


class Detections(BaseModel):
    defense: str
    watermark: dict[str, Any]
    """Its settings, with the key as a fingerprint."""
    keys: int
    """How many keys were tried. The p-values allow for that."""
    model: str
    test: str
    alpha: float
    texts: list[TextVerdict]

    @property
    def heading(self) -> str:
        options = ", ".join(f"{name} {value}" for name, value in self.watermark.items() if value is not None)
        keys = f", under {self.keys} keys" if self.keys > 1 else ""
        return f"{self.defense} ({options}){keys}\ntokenizer {self.model}, {self.test}, alpha {self.alpha:g}"

    @property
    def summary(self) -> str:
        marked, short = (sum(text.verdict == kind for text in self.texts) for kind in ("marked", "too short"))
        chance = f"{self.alpha * (len(self.texts) - short):.3g}"
        return (
            f"{marked:,} of {len(self.texts):,} marked"
            + (f", {short:,} too short for a verdict" if short else "")
            + f". If none were, chance would flag up to {chance} on average."
        )


def render_table(found: Detections) -> str:
    rows = [["text", "scored", "p-value", "verdict"]]
    for text in found.texts:
        name = text.id if text.id.isprintable() else ascii(text.id)
        place = ", characters {} to {}".format(*text.passage) if text.passage else ""
        pvalue = "-" if text.verdict == "too short" else f"{text.pvalue:.2g}"
        rows.append([name, str(text.n), pvalue, text.verdict + place])
    width = min(60, max(len(row[0]) for row in rows))
    lines = [f"{name:{width}}  {n:>7}  {pvalue:>9}  {verdict}" for name, n, pvalue, verdict in rows]
    return "\n".join([found.heading, "", *lines, "", found.summary])


def render_page(found: Detections) -> str:
    templates = Environment(
        loader=PackageLoader("inkshield.reports"), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("evidence.html").render(found=found)
