"""The site: `sphinx-build -W docs site`. What is particular to it is in scripts/manual."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts" / "manual"))

project = html_title = "tinygrad_lite"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.linkcode", "sphinx_copybutton"]
extensions += ["reference", "sources", "extras"]
exclude_patterns = ["api/examples.md"]  # its sections go into the entries

# The sidebar. It is here because GitHub would show it, in a page, as code.
contents = {
    "Course": "course/index course/0*",
    "Manual": "tensors autograd models dropout training checkpoints pictures debugging compile onnx mpi scipy pytorch "
    "limits",
    "Results": "experiments examples benchmarks",
    "Reference": "api/index api/functions api/tensor api/autograd api/nn api/functional api/training api/data "
    "api/tools",
    "Contributing": "architecture testing",
}

myst_enable_extensions = ["attrs_inline", "dollarmath"]
myst_dmath_allow_space = myst_dmath_allow_digits = False  # as on GitHub, where a price is not a formula
myst_heading_anchors = 4
smartquotes = False
highlight_language = "text"

add_module_names = False
autodoc_typehints = "none"
autodoc_docstring_signature = autodoc_inherit_docstrings = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_search_scorer = str(Path(__file__).resolve().parents[1] / "scripts" / "manual" / "search.js")
html_show_search_summary = False  # summaries are fetched, which a page opened from disk may not do
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False
copybutton_prompt_text = r">>> |\.\.\. "
copybutton_prompt_is_regexp = True
