"""What `inkshield detect` found, as JSON, a table or a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import to_json

from inkshield.core import Detection


@dataclass(frozen=True)
class TestedText:
    __test__ = False  # or pytest would try to collect it wherever a test imports it

    id: str
    text: str
    found: Detection
    passage: tuple[int, int] | None = None
    """The characters of the marked passage, if one was sought and found."""
    evidence: Sequence[tuple[int, int, float]] = ()
    searched: bool = False

    @property
    def verdict(self) -> str:
        return "marked" if self.found.detected else "too short" if self.found.too_short else "not detected"

    def as_json(self) -> dict[str, Any]:
        shown = {name: value for name, value in vars(self.found).items() if name != "too_short"}
        statistic = None if self.searched else self.found.statistic  # a search has none
        return {
            "id": self.id,
            "verdict": self.verdict,
            **shown,
            "statistic": statistic,
            "passage": self.passage,
        }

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


@dataclass(frozen=True)
class DetectionReport:
    defense: str
    watermark: dict[str, Any]
    """Its settings, with nothing of the key."""
    keys: int
    """How many keys were tried. The p-values allow for that."""
    model: str
    test: str
    alpha: float
    texts: list[TestedText]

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


def render_json(found: DetectionReport) -> str:
    listed = vars(found) | {"texts": [text.as_json() for text in found.texts]}
    return to_json(listed, indent=1, inf_nan_mode="null").decode()


def render_table(found: DetectionReport) -> str:
    rows = [["text", "scored", "p-value", "verdict"]]
    for text in found.texts:
        name = text.id if text.id.isprintable() else ascii(text.id)
        place = ", characters {} to {}".format(*text.passage) if text.passage else ""
        pvalue = "-" if text.verdict == "too short" else f"{text.found.pvalue:.2g}"
        rows.append([name, str(text.found.n), pvalue, text.verdict + place])
    width = min(60, max(len(row[0]) for row in rows))
    lines = [f"{name:{width}}  {n:>7}  {pvalue:>9}  {verdict}" for name, n, pvalue, verdict in rows]
    return "\n".join([found.heading, "", *lines, "", found.summary])


def render_page(found: DetectionReport) -> str:
    templates = Environment(
        loader=PackageLoader("inkshield.reports"), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("evidence.html").render(found=found)
