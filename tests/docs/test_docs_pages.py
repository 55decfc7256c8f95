"""The README and the docs: their code runs, and their links lead somewhere."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = ROOT / "scripts" / "manual"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXTRAS = {"onnx.md": ["onnx", "onnxruntime"], "mpi.md": ["mpi4py"]}


def text_of(page):
    return page.read_text(encoding="utf-8")


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def run(page, folder):
    """A process for each page, as for a reader, so that none leans on another's imports or state."""
    environment = os.environ | {"TINYGRAD_LITE_CACHE": str(folder / "cache"), "PYTHONUTF8": "1"}
    command = [sys.executable, SCRIPTS / "pages.py", page]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=300)


@for_each([page for page in PAGES if "```python" in text_of(page)])
def test_the_code_runs(page, tmp_path, script):
    for module in EXTRAS.get(page.name, []):
        pytest.importorskip(module, reason=f"{page.name} needs {module}")
    text = text_of(page)
    assert len(script("pages").BLOCK.findall(text)) == text.count("```python"), "an indented block would not be run"
    result = run(page, tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nx = 1\n```\n\nWords.\n\n```python\nassert x == 2\n```\n", "line 8"),
        ("```python\nprint(1)\n```\n\n```text\n2\n```\n", "but its code prints"),
        ("```python\nimport warnings\nwarnings.warn('old')\n```\n", "UserWarning"),
    ],
)
def test_a_faulty_page_fails(text, complaint, tmp_path):
    page = tmp_path / "course" / "page.md"
    page.parent.mkdir()
    page.write_text(text)
    result = run(page, tmp_path)
    assert result.returncode != 0 and complaint in result.stderr


@for_each(PAGES)
def test_links_lead_to_files_and_definitions(page, script):
    links = script("links")
    for link in links.LINK.finditer(text_of(page)):
        if link["target"]:
            path = (page.parent / link["target"]).resolve()
            assert path.exists(), link[0]
            if link["name"]:
                assert links.line_of(link["name"], path) > 0


def test_a_link_to_a_lost_definition_fails(script):
    with pytest.raises(LookupError, match=r"does not define Walk\.lost"):
        script("links").line_of("Walk.lost", ROOT / "tinygrad_lite" / "engine" / "backward.py")
