"""`--html`, in a real browser."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from triton_san.report import json_format, page
from triton_san.report.finding import Finding, Frame, Invented, Picture, ProgramArea, Report, Site, TrailStep

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "\"'><img src=x onerror=alert(1)></script><script>alert(2)</script>{{ 6 * 7 }}"
SOURCE = f"def fill(p, n):\n    store(p)  # {MARKUP}\n    if n:\n        load(p)\n"
COMMAND = "triton-san asan --input n=65 pytest 'ops.py::test[a b]'"

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def show(browser, folder):
    """Opens a page. It must make no request, and have no error or dialog."""
    context, surprises = browser.new_context(offline=True), []
    context.set_default_timeout(120_000)

    def open_page(report=None):
        if report:
            (folder / "page.html").write_text(page.render(report), encoding="utf-8")
        tab, address = context.new_page(), (folder / "page.html").as_uri()
        for event in ("pageerror", "console", "dialog"):
            tab.on(event, surprises.append)
        tab.on("request", lambda request: request.url == address or surprises.append(request))
        tab.goto(address)
        return tab

    yield open_page
    context.close()
    assert surprises == []


@pytest.fixture
def report(folder):
    file = str(folder / "ops.py")
    (folder / "ops.py").write_text(SOURCE)
    frame = Frame("fill", file, 2, 5, 13, SOURCE.splitlines()[1])
    site = Site("write", "p", [1, 0, 0], [frame], label=MARKUP)
    areas = [ProgramArea([0, 0, 0], [0, 1], [0, 1]), ProgramArea([1, 0, 0], [0, 1], [2, 3])]
    findings = [
        Finding("outside-view", "other", "a near warning", [], invented=Invented("n=65", "", COMMAND, 1)),
        Finding(
            "out-of-bounds", "fill", MARKUP, [site], notes=[MARKUP], tests=[MARKUP], trail=[TrailStep(frame, MARKUP)]
        ),
        Finding("out-of-bounds", "fill", "a second argument", [replace(site, argument="q")]),
    ]
    findings[1] = replace(findings[1], picture=Picture(MARKUP, ["oooX", "oo-X"], [1, 8], "outside", areas))
    covered = {"file": file, "line": 1, "name": "fill", "selected": True, "lines": [2, 3, 4], "lines_run": [2, 3]}
    explored = {"test": MARKUP, "function": "test", "tried": ["n=63"], "refused": [{"input": "n=1", "reason": MARKUP}]}
    return Report("asan", 1, ["fill"], findings, 0, [MARKUP], {"coverage": [covered], "explored": [explored]})


def test_merge_writes_a_page_on_which_text_stays_text(san, folder, report, show):
    (folder / "shard.json").write_text(json_format.render(report))
    assert san("merge", "--html", "page.html", "shard.json").status == 1
    tab = show()
    assert tab.locator("img").count() == 0 and tab.locator("script").count() == 1
    assert tab.locator("h3").all_inner_texts() == ["fill", "other"]
    assert tab.locator(".cause .message").all_text_contents() == [MARKUP, "a second argument", "a near warning"]
    assert tab.locator(".follower").count() == 1 and tab.locator("mark").first.inner_text() == "store(p)"
    assert tab.locator(".line.missed code").all_text_contents() == ["        load(p)"]
    for forgotten in (("--html", "shard.json"), ("--html", "ops.py")):
        assert "would overwrite" in san("merge", *forgotten, "shard.json", report=False).err
    assert (folder / "ops.py").read_text() == SOURCE


def test_the_keyboard_filters_opens_and_copies(report, show):
    tab = show(report)
    tab.keyboard.type("/near")
    expect(tab.locator(".filters output")).to_have_text("1 of 2 shown")
    for _ in range(3):  # the kinds, the finding's heading, and its first button
        tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    for key in ("/", "Control+a", "Control+v"):
        tab.keyboard.press(key)
    expect(tab.locator("[name=words]")).to_have_value(COMMAND)
    tab.locator(".listing a").last.press("Enter")
    expect(tab.locator(".follower .site")).to_be_visible()
    tab.locator("[name=kind]").select_option("warning")
    expect(tab.locator(".cause:visible .message")).to_have_text(["a near warning"])


def test_a_picture_names_the_program_under_the_pointer(report, show):
    tab = show(report)
    tab.locator("rect").last.hover(position={"x": 30, "y": 30})
    expect(tab.locator("figcaption output")).to_have_text("program (1, 0, 0): row 1, column 24..31")
    tab.locator("rect").first.focus()
    expect(tab.locator("figcaption output")).to_have_text("program (0, 0, 0)")


def test_the_page_fits_a_phone_and_has_a_dark_scheme(report, show):
    tab = show(report)
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    colours = []
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        colours.append(tab.locator(".triton-san").evaluate("page => getComputedStyle(page).backgroundColor"))
    assert colours == ["rgb(246, 247, 249)", "rgb(18, 21, 26)"]


def test_two_thousand_findings_can_be_filtered(report, show):
    first, findings = report.findings[1], []
    for number in range(2000):
        site = replace(first.sites[0], stack=[Frame("fill", f"file_{number}.py", 1)])
        findings.append(replace(first, kernel=f"kernel_{number // 10}", sites=[site]))
    tab = show(replace(report, findings=findings))
    expect(tab.locator(".filters output")).to_have_text("2000 of 2000 shown")
    tab.locator("[name=words]").fill("kernel_199")
    expect(tab.locator(".filters output")).to_have_text("10 of 2000 shown")


def test_a_file_that_has_changed_is_not_listed(report, folder):
    (folder / "ops.py").write_text(SOURCE.replace("store", "other"))
    assert "other(p)" not in page.render(report)
