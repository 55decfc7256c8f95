"""The explorer, in headless Chromium."""

import json
import re
import shutil

import pytest
from viz.reading import leaf
from viz.test_drawing import AWKWARD

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, viz
from tinygrad_lite.viz.page import arrays

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
PHONE = {"viewport": {"width": 390, "height": 750}, "has_touch": True, "is_mobile": True}
# For each step: whether the current box is all in sight, and how large its title is on the screen.
WALK = """() => Array.from({ length: Number(slider.max) + 1 }, () => {
  next.click();
  const box = document.querySelector(".box.current");
  const at = box.getBoundingClientRect(), room = graph.getBoundingClientRect();
  const inside = at.left >= room.left && at.right <= room.right && at.top >= room.top && at.bottom <= room.bottom;
  return [inside, 13 * at.width / box.offsetWidth];
})"""
COLOURS = "cell => [getComputedStyle(cell).color, getComputedStyle(cell).backgroundColor]"


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("no Chromium or Chrome on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET.split())


@pytest.fixture
def visit(browser, tmp_path):
    """Opens some HTML. The test fails if that raises an error or asks for any other file."""
    pages, problems, path = [], [], tmp_path / "page.html"

    def open_page(markup, **device):
        pages.append(page := browser.new_page(offline=True, **device))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url))
        path.write_text(markup, "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not problems


def neuron():
    w, x = leaf(2), tl.tensor(-1.0)
    z = w * x
    L = z.tanh()
    return viz.steps(L)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, x):
        return x + self.conv(x).relu()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(1, 4, 3), nn.Linear(4, 3)
        self.blocks = nn.Sequential(*[Block() for _ in range(14)])

    def forward(self, image):
        return self.head(self.blocks(self.stem(image)).mean((2, 3)))


@pytest.fixture(scope="module")
def cnn():
    model, image, y = Net(), tl.rand(2, 1, 10, 10), tl.tensor([0, 2])
    return viz.steps(lambda: F.cross_entropy(model(image), y))


def data_of(markup):
    return json.loads(markup.split('application/json">')[1].split("</script>")[0])


def crumbs(page):
    return page.locator("#crumbs button").all_inner_texts()


def find(page, name):
    page.keyboard.press("/")
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def test_draw_and_steps_give_the_same_page(tmp_path):
    w = leaf([1, 2])
    for subject in (lambda: (w * w).sum(), (w * w).sum()):
        assert viz.draw(subject).save(tmp_path / "a.html").read_text("utf-8") == viz.steps(subject).html()


def test_repeats_share_a_layout_and_large_arrays_are_sampled(cnn, monkeypatch):
    monkeypatch.setattr(arrays, "BUDGET", 20_000)
    data = data_of(cnn.html())
    assert len(data["views"]) > 14 and len(data["layouts"]) <= 5
    assert sum(len(array["bytes"]) for array in data["arrays"]) <= 4.1 * 20_000
    assert any("counts" in array for array in data["arrays"])


def test_forward_then_backward(visit):
    page, seen = visit(neuron().html()), []
    for _ in range(5):
        page.keyboard.press("ArrowRight")
        known = [page.locator(f".reading.{kind}:not(.unknown)").count() for kind in ("data", "gradient")]
        seen.append((page.inner_text("#step h2"), *known))
    assert seen == [
        ("z = w * x", 3, 0),
        ("L = tanh(z)", 4, 0),
        ("∂L/∂L = 1", 4, 1),
        ("∂L/∂z = ∂L/∂L * (1 - L * L)", 4, 2),
        ("∂L/∂w = ∂L/∂z * x", 4, 3),
    ]
    assert page.locator("#step td").all_inner_texts() == ["0.071", "-1", "-0.071"]
    assert page.is_disabled("#next")
    page.click("#previous")
    assert page.inner_text("#counter") == "backward 1 of 2"


def test_opening_and_closing_and_the_address(visit, cnn):
    page = visit(cnn.html())
    for title in ("= blocks(", "= loop ×14("):
        page.locator(".box", has_text=title).locator(".open").click()
    page.select_option("#crumbs select", index=4)
    page.click(".box.layer")
    page.reload()
    assert crumbs(page) == ["Overview", "blocks: Sequential", "blocks.4: Block"]
    assert "blocks.4.conv.weight" in page.inner_text("#details")
    page.click("#crumbs button")
    assert crumbs(page) == ["Overview"]


def test_stepping_over_into_and_out(visit, cnn):
    page = visit(cnn.html())

    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return len(crumbs(page)), page.inner_text("#counter").removesuffix(" of 46")

    assert after("ArrowDown", "ArrowDown") == (1, "forward 2")
    assert after("ArrowDown") == (1, "forward 44")
    assert after("ArrowUp", "i", "i") == (3, "forward 43") and crumbs(page)[-1] == "blocks.13: Block"
    assert after("Home", "ArrowRight", "ArrowRight", "ArrowDown", "ArrowDown", "ArrowDown") == (3, "forward 5")
    assert after("o") == (1, "forward 44")


def test_a_parameter_is_found_inspected_and_followed_to_its_step(visit, cnn):
    page = visit(cnn.html())
    for name in ("stem.weight", "blocks.7.conv.bias"):
        (step,) = [step for step in cnn if step.target == f"∂L/∂{name}"]
        find(page, name)
        figure = page.locator("#details figure", has_text=step.target)
        shown = list(map(float, figure.locator("td").all_inner_texts()))
        assert shown == pytest.approx(step.total.ravel().tolist(), rel=0.06)
        page.locator("#details h3", has_text=name).locator("button").click()
        assert page.inner_text("#step h2") == step.formula
    assert "blocks.7" in crumbs(page)[-1] and "blocks.7.conv" in page.inner_text("#step")


def test_a_large_tensor_has_a_heat_map_a_histogram_and_true_numbers(visit):
    image = tl.arange(3 * 200 * 200.0).reshape(1, 3, 200, 200)
    page = visit(viz.draw(image).explorer().html())
    page.keyboard.press("Tab"), page.keyboard.press("Tab"), page.keyboard.press("Tab"), page.keyboard.press("Enter")
    assert "image; as RGB; shows [:, :, ::3, ::3]" in page.inner_text("#details")
    assert page.locator("#details canvas").count() == 1 and page.locator(".histogram div").count() == 24
    page.click("#details summary")
    row = page.locator("#details tr").nth(2)
    assert row.inner_text().split()[:3] == ["3", "600", "603"]


def test_attention_weights_get_their_own_heat_map():
    q = tl.randn(1, 2, 5, 4, requires_grad=True)
    page = viz.steps(lambda: F.scaled_dot_product_attention(q, q, q).sum()).html()
    assert [1, 2, 5, 5] in [array["shape"] for array in data_of(page)["arrays"] if array["look"] == "attention"]


@pytest.mark.parametrize("device", [{}, PHONE])
def test_the_current_step_is_always_in_sight_and_readable(visit, cnn, device):
    page = visit(cnn.html(), **device)
    for _ in range(9):
        page.keyboard.press("-")
    steps = page.evaluate(WALK)
    assert len(steps) > 100 and all(inside and size >= 11 for inside, size in steps)


def test_on_a_phone_nothing_overflows_and_pinching_zooms(visit, cnn):
    page = visit(cnn.html(), **PHONE)
    page.tap("#box-0")
    assert page.inner_text("#details h2") == "image"
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(
        "[...document.querySelectorAll('footer *')].every(x => x.getBoundingClientRect().right <= 390)"
    )
    before, touch = page.locator("#box-0").bounding_box()["width"], page.context.new_cdp_session(page)
    for kind, apart in [("touchStart", 30), ("touchMove", 45), ("touchMove", 60), ("touchEnd", 0)]:
        points = [{"x": 195 + side * apart, "y": 200, "id": side + 1} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert page.locator("#box-0").bounding_box()["width"] == pytest.approx(2 * before, rel=0.05)


def test_dragging_pans_and_scrolling_zooms(visit):
    page = visit(neuron().html())
    start = page.locator("#box-0").bounding_box()
    page.mouse.move(20, 100), page.mouse.down(), page.mouse.move(80, 130), page.mouse.up()
    moved = page.locator("#box-0").bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((60, 30), abs=1)
    page.dispatch_event("#graph", "wheel", {"deltaY": -300})
    assert page.locator("#box-0").bounding_box()["width"] > 1.5 * start["width"]
    page.click("#fit")
    assert page.locator("#box-0").bounding_box() == pytest.approx(start, abs=0.1)


def luminance(colour):
    red, green, blue = [((int(x) / 255 + 0.055) / 1.055) ** 2.4 for x in re.findall(r"\d+", colour)[:3]]
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_zeros_are_readable(visit, scheme):
    page = visit(viz.steps(leaf([-1, 2]).relu().sum()).html(), color_scheme=scheme)
    ink, paper = map(luminance, page.locator("td.zero").first.evaluate(COLOURS))
    assert (ink > paper) == (scheme == "dark")
    assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_no_number_of_a_small_grid_is_cut_off(visit):
    x = tl.full((2, 4), -1.2e-10, requires_grad=True)
    page = visit(viz.steps(lambda: x.sin().sum()).html(), **PHONE)
    page.keyboard.press("End")
    assert set(page.locator("figure").evaluate_all("all => all.map(f => f.scrollWidth - f.clientWidth)")) == {0}


def test_infinities_and_nan_are_written_out(visit):
    page = visit(viz.draw(tl.tensor([-tl.inf, tl.inf, tl.nan, 0.5])).explorer().html())
    assert page.locator("#box-0 td").all_inner_texts() == ["-inf", "inf", "NaN", "0.5"]


def test_names_are_shown_as_typed(visit):
    weights = {name: leaf(1) for name in AWKWARD}
    page = visit(viz.steps(sum(weights.values())).html())
    assert set(AWKWARD) < set(page.locator(".box .title").all_inner_texts())
    find(page, "</script>")
    assert page.inner_text("#details h2") == "</script>"


def test_in_a_notebook(visit):
    frame = visit("<meta charset=utf-8>" + neuron()._repr_html_()).frame_locator("iframe")
    frame.locator("#last").click()
    assert frame.locator("#step h2").inner_text() == "∂L/∂w = ∂L/∂z * x"
