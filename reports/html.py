"""`report.html`: one file that works offline."""

import base64
import functools
import hashlib
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from inkshield.core import Cache
from inkshield.core.errors import CacheError, some
from inkshield.reports.figures import QUICK_CAVEAT, number, reuse_note
from inkshield.reports.grouping import group_by, metrics_of
from inkshield.reports.page.changes import Change, compare
from inkshield.reports.page.charts import figures, undrawn
from inkshield.reports.page.findings import findings
from inkshield.reports.page.provenance import notes, provenance
from inkshield.reports.schema import Report
from inkshield.reports.sharing import is_shared

_ASSETS = files("inkshield.reports") / "templates" / "page"
_EXPOSE_VEGA = "window.vegaEmbed = vegaEmbed;"


def render_html(report: Report, cache: Cache | None = None) -> str:
    """`cache` keeps the chart library, which takes longer to bundle than the page takes to write."""
    drawn = figures(report.measured, report.guards)
    scripts = [_asset("page.js"), _asset("samples.js")]
    if drawn:
        scripts += [_chart_library(cache or Cache()), _asset("figures.js")]
    return (
        _environment()
        .get_template("page.html")
        .render(
            report=report,
            shared=is_shared(report),
            quick_caveat=QUICK_CAVEAT,
            reuse=reuse_note(report),
            comparisons=[compare(cells) for cells in group_by(report.cells, "model").values()],
            tasks=group_by(report.cells, "model", "task"),
            figures=drawn,
            provenance=provenance(report.cells),
            style=_asset("page.css"),
            scripts=scripts,
            script_hashes=" ".join(map(_allowed, scripts)),
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("inkshield.reports", "templates/page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _typeset, "json": _inert_json, "some": some}
    environment.globals |= {each.__name__: each for each in (Change, findings, undrawn, metrics_of, notes)}
    return environment


def _typeset(value: float | None, signed: bool = False) -> str:
    return number(value, signed).replace("-", "−")


def _inert_json(value: object) -> Markup:
    """With no `<` in it, no text can end the script element that holds it."""
    return Markup(to_json(value, inf_nan_mode="null").decode().replace("<", "\\u003c"))


def _asset(name: str) -> Markup:
    return Markup((_ASSETS / name).read_text(encoding="utf-8"))


def _allowed(script: str) -> str:
    """The Content-Security-Policy source that lets this script run, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _chart_library(cache: Cache) -> Markup:
    try:
        return Markup(cache.value((_EXPOSE_VEGA, version("vl-convert-python")), _bundle))
    except CacheError:  # a cache that cannot be used is no reason to lose the page
        return Markup(_bundle())


@functools.cache
def _bundle() -> str:
    import vl_convert

    return vl_convert.javascript_bundle(_EXPOSE_VEGA)
