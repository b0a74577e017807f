"""`report.html`: one file that works offline."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from inkshield.core.cache import Cache
from inkshield.reports.figures import number, with_interval
from inkshield.reports.schema import Report


def render_html(report: Report, cache: Cache | None = None) -> str:
    environment = Environment(
        loader=PackageLoader("inkshield.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"number": number, "with_interval": with_interval}
    return environment.get_template("report.html").render(report=report)
