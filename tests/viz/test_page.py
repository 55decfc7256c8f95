"""The steps page, in headless Chromium."""

import shutil

import pytest
from viz.reading import leaf
from viz.test_drawing import AWKWARD

import tinygrad_lite as tl
from tinygrad_lite import viz

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
PLACES = (
    "[...document.querySelectorAll('.node')].map(node => node.querySelector('text').getBoundingClientRect().toJSON())"
)

pytestmark = pytest.mark.skipif(BROWSER is None, reason="no Chromium or Chrome on PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET.split())


@pytest.fixture
def visit(browser, tmp_path):
    """Opens some HTML. The test fails if that raises an error or asks for any other file."""
    page, problems, path = browser.new_page(offline=True), [], tmp_path / "steps.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def open_page(markup):
        path.write_text(markup, "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not problems


def neuron():
    w, x = leaf(2), tl.tensor(-1.0)
    z = w * x
    L = z.tanh()
    return viz.steps(L)


def test_forward_then_backward_and_nothing_moves(visit):
    page = visit(neuron().html())
    places, seen = page.evaluate(PLACES), []
    for _ in range(5):
        gradients = page.locator("[id^=a_grad]:not(.unknown)").count()
        seen.append((page.inner_text("#step h2"), page.locator("[id^=a_value]:not(.unknown)").count(), gradients))
        assert page.evaluate(PLACES) == places
        page.keyboard.press("ArrowRight")
    assert seen == [
        ("z = w * x", 3, 0),
        ("L = tanh(z)", 4, 0),
        ("∂L/∂L = 1", 4, 1),
        ("∂L/∂z = ∂L/∂L * (1 - L * L)", 4, 2),
        ("∂L/∂w = ∂L/∂z * x", 4, 3),
    ]
    assert page.locator("#step td").all_inner_texts() == ["0.071", "-1", "-0.071"]
    assert page.is_disabled("#next")
    for button, counter in [("previous", "backward 1 of 2"), ("first", "forward 1 of 2"), ("next", "forward 2 of 2")]:
        page.click(f"#{button}")
        assert page.inner_text("#counter") == counter


def test_click_pan_and_zoom(visit):
    page = visit(neuron().html())
    start = page.evaluate(PLACES)[0]
    page.click("#box-0")
    assert page.inner_text("#details h2") == "w"
    page.mouse.move(200, 100), page.mouse.down(), page.mouse.move(260, 130), page.mouse.up()
    moved = page.evaluate(PLACES)[0]
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((60, 30), abs=1)
    assert page.is_visible("#details")
    page.dispatch_event("#graph svg", "wheel", {"deltaY": -300})
    assert page.evaluate(PLACES)[0]["width"] > 1.5 * start["width"]
    page.click("#fit")
    assert page.evaluate(PLACES)[0] == pytest.approx(start, abs=0.1)


def test_names_are_shown_as_typed(visit):
    weights = {name: leaf(1) for name in AWKWARD}
    page = visit(viz.steps(sum(weights.values())).html())
    for position, name in enumerate(AWKWARD):
        page.click(f"#box-{position}")
        assert page.inner_text("#details h2") == name
        assert page.locator(f"#box-{position} text").first.text_content() == name


def test_in_a_notebook(visit):
    frame = visit("<meta charset=utf-8>" + neuron()._repr_html_()).frame_locator("iframe")
    frame.locator("#last").click()
    assert frame.locator("#step h2").inner_text() == "∂L/∂w = ∂L/∂z * x"
