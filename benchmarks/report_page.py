"""How long the page takes to write and to open: python benchmarks/report_page.py REPORT.json

It times the report as it is, then with its items repeated to 20,000. `--screenshot FILE.png` saves the first
screen instead. No peer writes a page like it, so there is nothing to time beside it.
"""

import argparse
import itertools
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from inkshield.reports.files import read_report
from inkshield.reports.html import render_html

MANY_ITEMS = 20_000
REPEATS = 3
SCREEN = {"width": 1360, "height": 1090}
# A run has imported the schema and the statistics already. The page's own imports count.
WRITE = """
import sys, time, pathlib
from inkshield.reports import aggregate, schema
report = schema.Report.model_validate_json(pathlib.Path(sys.argv[1]).read_bytes())
start = time.perf_counter()
from inkshield.reports.html import render_html
render_html(report)
print(time.perf_counter() - start)
"""


def count(report):
    return sum(len(cell.items) for cell in report.cells)


def repeated(report, times):
    cells = [
        cell.model_copy(
            update={
                "items": [
                    item.model_copy(update={"id": f"{item.id}/{copy}"})
                    for copy, item in itertools.product(range(times), cell.items)
                ]
            }
        )
        for cell in report.cells
    ]
    return report.model_copy(update={"cells": cells})


def seconds_to_open(browser, file):
    """Until the page has loaded and painted its samples, and until a search has then been painted."""
    page = browser.new_page(viewport=SCREEN)
    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
    start = time.perf_counter()
    page.goto(file.as_uri())
    page.locator("article").first.wait_for()
    page.evaluate(painted)
    opened = time.perf_counter()
    page.fill("[name=search]", "the")
    page.evaluate(painted)
    searched = time.perf_counter()
    page.close()
    return opened - start, searched - opened


def measure(browser, report, folder):
    source, file = folder / "report.json", folder / "report.html"
    source.write_text(report.model_dump_json(), encoding="utf-8")
    file.write_text(render_html(report), encoding="utf-8")
    writes = [float(subprocess.check_output([sys.executable, "-c", WRITE, source])) for _ in range(REPEATS)]
    opens, searches = zip(*(seconds_to_open(browser, file) for _ in range(REPEATS)), strict=True)
    print(
        f"{count(report):>7,} items, {file.stat().st_size / 1e6:4.1f} MB: write {max(writes):.2f} s, "
        f"open {max(opens):.2f} s, search {max(searches):.2f} s (slowest of {REPEATS})"
    )


def screenshot(browser, report, path):
    page = browser.new_page(viewport=SCREEN)
    page.set_content(render_html(report))
    page.screenshot(path=path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--screenshot", type=Path)
    arguments = parser.parse_args()
    report = read_report(arguments.report)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        if arguments.screenshot:
            screenshot(browser, report, arguments.screenshot)
        else:
            for times in (1, math.ceil(MANY_ITEMS / count(report))):
                measure(browser, repeated(report, times), Path(folder))


if __name__ == "__main__":
    main()
