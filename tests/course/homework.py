"""Do the course's exercises, as a student would."""

import json
import re
from pathlib import Path

PARTS = re.split(r"# %% \d\n", (Path(__file__).parent / "solutions.py").read_text())[1:]


def solve(folder, stages=range(1, 6), old="", new=""):
    for stage in stages:
        (path,) = folder.glob(f"{stage}-*.ipynb")
        notebook = json.loads(path.read_text())
        (cell,) = [c for c in notebook["cells"] if c["cell_type"] == "code" and "NotImplementedError" in c["source"]]
        cell["source"] = ("import numpy as np\n" + PARTS[stage - 1].replace(old, new)).splitlines(keepends=True)
        path.write_text(json.dumps(notebook))
