"""Run the Python blocks of a page, in order, in the current folder: `python scripts/manual/pages.py PAGE`.

In the course, a text block right after the code is what the code prints, and a picture after that is what it draws.
Printing anything else is an error, and so is a warning. `--refresh` rewrites the text and the pictures.
"""

import argparse
import ast
import contextlib
import io
import os
import re
import sys
import types
import warnings
from pathlib import Path

BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```$"
    r"(?:\n\n```text\n(?P<printed>.*?)^```$)?"
    r"(?:\n\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)


def run_block(block, page, namespace):
    """What the block prints, and the value of its last line, as in a notebook."""
    # Blank lines in front make tracebacks, and the library's own reports, point at the right line of the page.
    tree = ast.parse("\n" * block.string.count("\n", 0, block.start("code")) + block["code"], str(page))
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(tree, str(page), "exec"), namespace)
        value = last and eval(compile(ast.Expression(last), str(page), "eval"), namespace)
    return printed.getvalue(), value


def save_picture(value, namespace, path):
    if value is None:
        namespace["figure"].savefig(path, dpi=110)
    else:
        value.save(path)


def run_page(page, refresh):
    main = sys.modules["__main__"] = types.ModuleType("__main__")  # the page is the program

    def run(block):
        printed, value = run_block(block, page, vars(main))
        print(printed, end="")
        if page.parent.name != "course":
            return block[0]
        if refresh and block["picture"]:
            save_picture(value, vars(main), page.parent / block["picture"])
        if block["printed"] in (None, printed):
            return block[0]
        if not refresh:
            sys.exit(f"{page.name} shows\n{block['printed']}but its code prints\n{printed}")
        return block[0].replace(f"```text\n{block['printed']}```", f"```text\n{printed}```")

    text = BLOCK.sub(run, page.read_text(encoding="utf-8"))
    if refresh:
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--refresh", action="store_true")
    args = parser.parse_args()
    os.environ["MPLBACKEND"] = "agg"
    warnings.simplefilter("error")
    for page in args.pages:
        run_page(page.resolve(), args.refresh)
