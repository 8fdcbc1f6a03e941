"""`report.html` of a real run, in headless Chromium."""

import shutil
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import tvm
from diff_kit import AWKWARD_NAMES
from support.relax_networks import Weights, function
from support.watching import watched
from tvm.relax import op, transform

from relaywatch.report.html.page import render_page

pytestmark = pytest.mark.browser
AWKWARD_PASS = '<img/src=x/onerror=alert(1)>"{[bold]模型</script>'


def network():
    """ConvertLayout hands `repeat` its input in NHWC, which changes the order of the result."""
    weights = Weights()

    def body(emit, x):
        for name in AWKWARD_NAMES:
            x = emit(op.tanh(x), name)
        for layer in range(14):
            x = emit(op.nn.conv2d(x, weights.kernel(4, 4, 1, 1)))
            x = emit(op.tanh(x), f"layer{layer}")
        return op.repeat(x, 2)

    return function({"image": (1, 4, 3, 2)}, body)


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    passes = [
        tvm.transform.module_pass(lambda module, _: module, opt_level=0, name=AWKWARD_PASS),
        transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
        transform.ToNonDataflow(),
        transform.LegalizeOps(),
        tvm.s_tir.transform.LowerInitBlock(),
    ]
    out = tmp_path_factory.mktemp("run")
    return watched(tvm.transform.Sequential(passes, name="Pipeline"), network(), out=out)


@pytest.fixture
def page(tab, report):
    """Alone in a folder. No test may end with an error, a dialog or a request having been seen."""
    tab.troubles.clear()
    tab.goto(Path(shutil.copy(report.folder / "report.html", ".")).absolute().as_uri())
    yield tab
    assert tab.troubles == []


def chosen(page):
    return page.inner_text("#panel h2")


def listed(page):
    return page.locator("#tree .name:visible").all_inner_texts()


def view(page):
    return np.array(page.get_attribute(".canvas svg", "viewBox").split(), float)


def is_in_view(page, selector):
    inner, outer = (page.locator(s).first.bounding_box() for s in (selector, ".canvas"))
    sides = (("x", "width"), ("y", "height"))
    return all(outer[a] <= inner[a] <= outer[a] + outer[size] - inner[size] for a, size in sides)


def test_the_verdict_comes_first_and_the_culprit_is_open(page):
    assert page.inner_text("body").startswith("✗ drift: ConvertLayout (step 2 of")
    assert chosen(page) == "ConvertLayout"
    assert page.inner_text(".sentence") == "14 conv2d NCHW → NHWC, 15 transposes added"
    assert "first wrong tensor" in page.text_content(".first-wrong")
    assert is_in_view(page, ".first-wrong")
    assert "of 48" in page.inner_text(".outputs")
    assert page.locator(".map rect").count() > 24
    assert "OIHW → OHWI" in page.inner_text(".layouts")
    assert "NHWC" in page.locator(".text .added mark").all_inner_texts()


def test_the_plot_puts_the_culprit_above_the_exact_steps_and_links_to_each(page):
    wrong, exact = (
        page.locator(f"#plot .{s} .dot").first.bounding_box() for s in ("drift", "exact")
    )
    assert wrong["y"] < exact["y"] - 50
    page.click('#plot a[href="#step-5"]')
    assert chosen(page) == "s_tir.LowerInitBlock"
    assert "T.init" in page.inner_text(".text .removed")


def test_the_tree_hides_unchanged_steps_and_can_be_filtered(page):
    changed = ["ConvertLayout", "ToNonDataflow", "LegalizeOps", "s_tir.LowerInitBlock"]
    assert listed(page) == changed
    assert page.inner_text(".branch > span") == "Pipeline"
    assert page.inner_text(".leaf.drift .time").endswith("s")
    page.check("#unchanged")
    assert listed(page)[:3] == ["input", AWKWARD_PASS, "ConvertLayout"]
    page.fill("#filter", "legal")
    assert listed(page) == ["LegalizeOps"]
    page.fill("#filter", "no such pass")
    assert page.is_visible("#no-match")


def test_each_step_has_a_link_that_survives_a_reload_and_the_back_button(page):
    page.click("#tree >> text=LegalizeOps")
    assert page.url.endswith("#step-4")
    page.reload()
    assert chosen(page) == "LegalizeOps"
    page.go_back()
    page.wait_for_selector("#panel h2:text('ConvertLayout')")
    page.goto(page.url + "#step-999")
    assert chosen(page) == "ConvertLayout"
    assert page.inner_text(".notice") == "This run has no step 999. Its steps are 0 to 5."


def test_the_keyboard_reaches_everything(page):
    visited = []
    for key in "jjkc":
        page.keyboard.press(key)
        visited.append(chosen(page))
    assert visited == ["ToNonDataflow", "LegalizeOps", "ToNonDataflow", "ConvertLayout"]
    page.keyboard.type("/LowerInit\n")
    assert chosen(page) == "s_tir.LowerInitBlock"
    page.keyboard.press("?")
    assert page.is_visible("#keys")
    page.keyboard.press("c")
    assert chosen(page) == "s_tir.LowerInitBlock"


def test_the_graph_pans_and_zooms(page):
    start = view(page)
    page.keyboard.press("+")
    assert view(page)[2] < start[2]
    page.hover(".canvas")
    zoomed, box = view(page), page.locator(".canvas").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 20, box["y"] + box["height"] / 2)
    page.mouse.up()
    dragged = view(page)
    assert dragged[0] > zoomed[0] + 100
    page.keyboard.press("ArrowUp")
    assert view(page)[1] < dragged[1]
    page.click("[data-zoom=fit]")
    assert is_in_view(page, "#b0")
    assert is_in_view(page, ".first-wrong")


def test_a_search_finds_a_node_even_inside_a_fold(page):
    page.keyboard.type("slayer7")
    assert page.inner_text(".matches") == "1 of 2"
    assert page.locator(".fold.match").count() == 2
    assert is_in_view(page, ".fold.chosen[id^=a]")
    assert page.inner_text(".members [aria-current]").startswith("~ layer7 = tanh(")
    page.keyboard.press("Enter")
    assert page.inner_text(".matches") == "2 of 2"


def test_clicking_a_node_shows_it_with_its_partner(page):
    page.click(".first-wrong")
    assert page.locator(".node.chosen").count() == 2
    assert "repeat(layer13)" in page.inner_text(".about")


def test_the_theme_follows_the_system_until_it_is_switched(page):
    def colours():
        read = "(e, name) => getComputedStyle(e)[name].match(/\\d+/g).map(Number)[1]"
        paper = page.locator("body").evaluate(read, "backgroundColor")
        return paper > 128, page.locator(".node.kept text").first.evaluate(read, "fill") > 128

    assert colours() == (True, False)
    page.emulate_media(color_scheme="dark")
    assert colours() == (False, True)
    page.keyboard.press("t")
    page.emulate_media(color_scheme="light")
    page.emulate_media(color_scheme="dark")
    assert colours() == (True, False)
    page.emulate_media(color_scheme="light")


def test_names_stay_text(page, report):
    page.keyboard.type("uk")
    assert chosen(page) == AWKWARD_PASS
    page.keyboard.press("c")
    nodes = report.diff().graph.after
    names = cycle(AWKWARD_NAMES)  # TVM prints none of these, but a saved run may have them
    graph = replace(report.diff().graph, after=tuple(replace(n, name=next(names)) for n in nodes))
    renamed = replace(report, diffs={2: replace(report.diff(), graph=graph)})
    Path("report.html").write_text(render_page(renamed), encoding="utf-8")
    page.reload()
    page.fill(".search", AWKWARD_NAMES[0])
    page.locator(".fold[id^=a]").first.press("Enter")
    assert all(name in page.text_content(".members") for name in AWKWARD_NAMES)
    assert page.locator("img, script:not([type])").count() == 1


def test_a_narrow_screen_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 400, "height": 800})
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size({"width": 1400, "height": 1000})
    assert width == 400


def test_a_report_and_a_diff_work_inside_a_notebook_page(page, report):
    cells = report._repr_html_() + report.diff()._repr_html_()
    Path("notebook.html").write_text(f"<meta charset=utf-8>{cells}", encoding="utf-8")
    page.goto(Path("notebook.html").absolute().as_uri())
    frame = page.frame_locator("iframe")
    frame.locator("#tree >> text=LegalizeOps").click()
    assert frame.locator("#panel h2").inner_text() == "LegalizeOps"
    assert page.is_visible("svg .first-wrong")
