"""The built site, opened from disk in Chromium.

sphinx-build -W docs site && SITE=site pytest tests/docs/test_site.py
"""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest

if "SITE" not in os.environ:
    pytest.skip("SITE does not name a built site", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright

SITE = Path(os.environ["SITE"]).resolve()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser):
    """A page with no network, in which no script or request may fail."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", faults.append)
    page.on("requestfailed", faults.append)
    yield page
    assert not faults
    page.close()


def search(tab, words):
    tab.goto((SITE / "index.html").as_uri())
    tab.fill(".sidebar-search", words)
    tab.press(".sidebar-search", "Enter")
    return tab.locator("ul.search a").first


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("Adam", "optim.Adam"),
        ("adam", "optim.Adam"),
        ("optim.Adam", "optim.Adam"),
        ("torch.optim.Adam", "optim.Adam"),
        ("gradcheck", "autograd.gradcheck"),
        ("Dropout", "nn.Dropout"),
        ("F.dropout()", "nn.functional.dropout"),
        ("tl.sum", "sum"),
        ("state_dict", "nn.Module.state_dict"),
    ],
)
def test_the_exact_name_comes_first(words, name, tab):
    assert search(tab, words).get_attribute("href").endswith(f"#tinygrad_lite.{name}")


def test_words_find_the_manual(tab):
    assert search(tab, "install").get_attribute("href") == "index.html#install"


def test_from_a_search_to_the_formula_and_the_source(tab):
    search(tab, "Adam").click()
    entry = tab.locator("dl:has(> dt:target)")
    expect(entry).to_contain_text("lr: The learning rate.")
    expect(entry.locator("mfrac")).to_be_visible()
    entry.get_by_text("[source]").first.click()
    expect(tab.locator(".source :target")).to_contain_text("class Adam(")


def test_the_theme_follows_the_system(tab):
    tab.goto((SITE / "index.html").as_uri())
    expect(tab.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    tab.emulate_media(color_scheme="dark")
    expect(tab.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.parametrize("page", ["index", "api/training", "course/05-dropout", "pytorch"])
def test_a_page_fits_a_phone(page, tab):
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto((SITE / f"{page}.html").as_uri())
    assert tab.evaluate("document.documentElement.scrollWidth") == 390


def test_every_entry_has_a_source_and_every_link_a_file():
    """Sphinx does not check the links to source pages and explorers."""
    for page in [*SITE.glob("*.html"), *SITE.glob("api/*.html"), *SITE.glob("course/*.html")]:
        html = page.read_text(encoding="utf-8")
        assert html.count('class="sig sig-object') == html.count("[source]"), page
        for target in set(re.findall(r'href="([^"#:?]+)["#?]', html)):
            assert (page.parent / unquote(target)).exists(), (page, target)
