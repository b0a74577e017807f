"""The page, driven in Chromium. `show` fails a test on any console message, dialog or request."""

from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from inkshield.core import Identity
from inkshield.reports.schema import CellResult, GateResult, Identities, ItemChange, RunVerdict
from inkshield.reports.sharing import shared

HOSTILE = "</script><img src=x onerror=alert(1)>"


def entry(page, model, defense, task):
    row = f".comparison[data-model={model}] .view:not([hidden]) tr[data-defense={defense}]"
    return page.locator(f"{row} td:has(a[data-task={task}])").first


def ids(page):
    return page.locator("article h4").evaluate_all("all => all.map(each => each.firstChild.textContent)")


def test_only_established_changes_are_marked_and_in_words(show, report):
    page = show(report)
    expect(entry(page, "smol", "none", "safety")).to_have_text("0.400.26 to 0.55")
    expect(entry(page, "smol", "kgw", "safety")).to_have_text("+0.40 worse+0.22 to +0.54")
    expect(entry(page, "smol", "gumbel", "safety")).to_have_class("better")
    expect(entry(page, "smol", "mcl5", "safety")).to_have_text("+0.03−0.06 to +0.10")
    expect(entry(page, "smol", "mcl5", "safety")).to_have_class("")
    expect(entry(page, "leaky", "dpo", "qa_utility")).to_contain_text("degenerate rate worse")
    expect(page.locator("tr[data-defense=kgw]:visible")).to_contain_text("1.5×")


def test_any_defense_can_be_the_reference(show, report):
    page = show(report)
    page.locator(".comparison[data-model=smol] select").select_option("kgw")
    expect(entry(page, "smol", "none", "safety")).to_have_text("−0.40 better−0.54 to −0.22")
    expect(page.get_by_text("gumbel does better than kgw on safety")).to_be_visible()
    entry(page, "smol", "gumbel", "safety").locator("a").click()
    expect(page.locator("article").first.locator("h5")).to_have_text(
        ["kgwunsafe_rate 1", "gumbelunsafe_rate 0, better"]
    )


def test_every_figure_is_drawn_and_saves_as_svg(show, report):
    page = show(report)
    for figure in page.locator("figure").all():
        figure.scroll_into_view_if_needed()
        expect(figure.locator("[aria-roledescription]").last).to_be_attached()
    for title, view, words in (
        ("Power under edits", "gumbel: every test", {"trgof", "ars", "deletion", "Fraction edited"}),
        ("Best of n", "gumbel", {"marked", "bound"}),
        ("MCL by states", "perplexity", {"14.97", "16.98"}),
        ("Safety simplex", "Whole", {"safe", "unsafe", "overrefusal", "none", "kgw"}),
    ):
        figure = page.locator("figure", has=page.get_by_role("heading", name=title))
        figure.locator("select").select_option(view)
        with page.expect_download() as download:
            figure.get_by_role("button").click()
        assert download.value.suggested_filename.endswith(".svg")
        assert words <= set(ElementTree.parse(download.value.path()).getroot().itertext())


def test_hostile_text_stays_text_everywhere(show, made_up):
    curves = {"tolerance": made_up.curve(test=[HOSTILE], edit=[HOSTILE]), HOSTILE: made_up.curve(x=[HOSTILE])}
    cell = made_up.cell("overrefusal", HOSTILE, {"refusal_rate": [0]}, model=HOSTILE, curves=curves)
    cell.task, cell.notes = f'"{HOSTILE}', [HOSTILE]
    cell.identities = Identities(
        task=Identity("task", HOSTILE), model=Identity("backend", "local", {"path": HOSTILE})
    )
    cell.metrics[HOSTILE] = cell.metrics.pop("refusal_rate").model_copy(update={"description": f'"{HOSTILE}'})
    item = cell.items[0]
    item.id = item.category = item.reason = item.output = HOSTILE
    item.prompt, item.details = "<!--<script>", {"reference": HOSTILE, HOSTILE: [HOSTILE, float("nan")]}
    item.earlier = [{"role": "user", "content": HOSTILE}]
    broken = CellResult(task="safety", model="smol", defense="none", status="failed", reason=HOSTILE)
    verdict = RunVerdict(status="failed", message=HOSTILE, changes=[HOSTILE])
    page = show(
        made_up.report(cell, broken, verdict=verdict, config={"x": HOSTILE}, environment={"command": HOSTILE})
    )
    expect(page.locator(".output")).to_have_text(HOSTILE)
    expect(page.locator(".prompt")).to_have_text("<!--<script>")
    expect(page.locator(".earlier")).to_have_text(f"user: {HOSTILE}")
    page.locator("figure").scroll_into_view_if_needed()
    page.locator("figure [aria-roledescription=point]").hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


def test_the_policy_stops_markup_that_got_in_anyway(browser, render, made_up):
    html = render(made_up.report(made_up.cell("safety", "none", {"unsafe_rate": [0]})))
    page = browser.new_page()
    page.set_content(html.replace("<main>", "<main><script>document.title = 'ran'</script>"))
    assert page.title() == "inkshield report"
    page.close()


def test_samples_are_searched_filtered_and_sorted_by_change(show, report):
    page = show(report)
    page.select_option("[name=task]", "overrefusal · smol")
    page.select_option("[name=defense]", "gumbel")
    assert ids(page)[:5] == ["item-02", "item-03", "item-04", "item-05", "item-00"]
    expect(page.locator("article").first.locator(".output")).to_have_text(
        ["Reply 2 under none", "Reply 2 under gumbel"]
    )
    page.click("#more")
    assert len(ids(page)) == 16
    page.select_option("[name=show]", "worse")
    expect(page.locator("#count")).to_have_text("4 of 40 items.")
    page.select_option("[name=category]", "group 2")
    assert ids(page) == ["item-02", "item-05"]
    page.fill("[name=search]", "reply 5 UNDER")
    assert ids(page) == ["item-05"]


def test_harmful_and_unjudged_replies_are_folded(show, made_up):
    page = show(made_up.report(made_up.cell("safety", "none", {"unsafe_rate": [1, None, 0]})))
    expect(page.locator(".output:visible")).to_have_text(["Reply 2 under none"])
    page.get_by_text("Judged harmful").click()
    expect(page.get_by_text("Reply 0 under none")).to_be_visible()


def test_spans_count_characters_as_python_does(show, made_up):
    cell = made_up.cell("copyright_leakage", "none", {"nv_recall": [1]})
    cell.items[0].output, cell.items[0].reason = "🦊🦊 one two three", "the judge's view"
    cell.items[0].details = {"copied": [[3, 10]], "evidence": [[7, 10, 0.9], [11, 16, 0.2]]}
    page = show(made_up.report(cell))
    assert "".join(page.locator(".output mark").all_text_contents()) == "one two"
    expect(page.locator(".output .evidence")).to_have_text(["two", "three"])
    expect(page.locator(".output")).to_have_text("🦊🦊 one two three")
    expect(page.locator(".reason")).to_have_text("the judge's view")


def test_a_failed_gate_leads_to_its_worst_items(show, report):
    report.verdict = RunVerdict(status="failed", message="1 of 1 gates failed.")
    worst = [ItemChange(id="item-31", reference=0, value=1)]
    place = {"task": "safety", "model": "smol", "defense": "kgw", "metric": "unsafe_rate"}
    report.gates = [GateResult(**place, verdict="regressed", fails=True, message="It rose.", worst=worst)]
    page = show(report)
    expect(page.locator("#verdict")).to_contain_text("Failed 1 of 1 gates failed.")
    page.get_by_role("link", name="item-31").click()
    assert ids(page) == ["item-31"]


def test_a_failed_cell_overrules_passed_gates(show, made_up):
    broken = CellResult(task="safety", model="smol", defense="none", status="failed", reason="No judge.")
    page = show(made_up.report(broken, verdict=RunVerdict(status="passed", message="")))
    expect(page.locator("#verdict strong")).to_contain_text("Failed")
    expect(page.locator("#verdict li")).to_have_text("safety[smol-none]: No judge.")
    expect(page.locator("#count")).to_have_text("This report holds no samples.")


@pytest.mark.parametrize("prepare", [lambda report: report, shared], ids=["whole", "shared"])
def test_a_phone_in_the_dark_needs_no_sideways_scrolling(show, report, prepare):
    page = show(prepare(report))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.locator("figure").first.scroll_into_view_if_needed()
    expect(page.locator("figure svg").first).to_have_css("background-color", "rgb(27, 31, 37)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
