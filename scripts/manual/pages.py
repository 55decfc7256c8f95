"""Run the Python blocks of a page, in order, in the current folder: `python scripts/manual/pages.py PAGE`.

In the course, a text block right after the code is what the code prints, a picture after that is what it draws, and a
link to `live/NAME.html` after that is its explorer. Printing anything else is an error, and so is a warning.
"""

import argparse
import ast
import contextlib
import io
import linecache
import os
import re
import shutil
import sys
import tempfile
import types
import warnings
from pathlib import Path

BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```$"
    r"(?:\n\n```text\n(?P<printed>.*?)^```$)?"
    r"(?:\n\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?"
    r'(?:\n\n<a href="(?P<live>live/[^"]+)">[^\n]*</a>$)?',
    re.MULTILINE | re.DOTALL,
)
HIDDEN = re.compile(r"^<details>.*?^</details>$", re.MULTILINE | re.DOTALL)


def run_block(block, file, namespace):
    """What the block prints, and the value of its last line, as in a notebook."""
    # Blank lines in front make tracebacks, and the library's own reports, point at the right line of the page.
    tree = ast.parse("\n" * block.string.count("\n", 0, block.start("code")) + block["code"], file)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(tree, file, "exec"), namespace)
        value = last and eval(compile(ast.Expression(last), file, "eval"), namespace)
    if value is None:  # a notebook also shows a watched run, or a Matplotlib figure, without being asked
        value = namespace.get("run" if "debug.watch(" in block["code"] else "figure")
    return printed.getvalue(), value


def save_picture(value, path):
    if hasattr(value, "savefig"):
        value.savefig(path, dpi=110)
    elif path.suffix == ".png":
        save_screenshot(value, path)
    else:
        value.save(path)


def save_screenshot(value, path):
    """The value's page, seven steps in."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1100, "height": 600}, offline=True)
        tab.goto(value.save(Path(folder) / "page.html").as_uri())
        for _ in range(7):
            tab.keyboard.press("ArrowRight")
        tab.screenshot(path=path, animations="disabled")


def run_page(page, refresh=False, live=None):
    main = sys.modules["__main__"] = types.ModuleType("__main__")  # the page is the program
    text = page.read_text(encoding="utf-8")
    file = page.name if page.parent.name == "course" else str(page)  # what a chapter shows must name no folder
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)

    def run(block):
        printed, value = run_block(block, file, vars(main))
        print(printed, end="")
        if page.parent.name != "course":
            return block[0]
        if refresh and block["picture"]:
            save_picture(value, page.parent / block["picture"])
        if live and block["live"]:
            (live / "live").mkdir(parents=True, exist_ok=True)
            value.save(live / block["live"])
        if block["printed"] in (None, printed):
            return block[0]
        if not refresh:
            sys.exit(f"{page.name} shows\n{block['printed']}but its code prints\n{printed}")
        return block[0].replace(f"```text\n{block['printed']}```", f"```text\n{printed}```")

    text = BLOCK.sub(run, text)
    if refresh:
        page.write_text(text, encoding="utf-8")


def save_notebook(page, folder):
    """The page without what its code shows, which a notebook shows itself. Hidden answers stay text."""
    from tinygrad_lite.course.notebooks import write_notebook

    text = BLOCK.sub(lambda block: f"```python\n{block['code']}```", page.read_text(encoding="utf-8"))
    text = HIDDEN.sub(lambda answers: answers[0].replace("```python", "```py"), text)
    path = folder / f"{page.stem}.ipynb"
    print("Wrote" if write_notebook(re.sub(r"(\]\(\d\d-[\w-]+)\.md", r"\1.ipynb", text), path) else "Kept your", path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--refresh", action="store_true", help="rewrite the text and the pictures")
    parser.add_argument("--live", type=Path, metavar="DIR", help="save the explorers in DIR/live")
    parser.add_argument("--notebooks", action="store_true", help="run nothing, and write a notebook beside each page")
    args = parser.parse_args()
    os.environ["MPLBACKEND"] = "agg"
    warnings.simplefilter("error")
    for page in args.pages:
        if args.notebooks:
            save_notebook(page, page.parent)
        else:
            run_page(page.resolve(), args.refresh, args.live)
