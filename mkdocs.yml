site_name: tinygrad_lite
site_description: The autograd framework that you can see into.
strict: true
use_directory_urls: false # so that site/index.html opens straight from disk
hooks: [scripts/manual/hooks.py]
extra_css: [manual.css]
not_in_nav: /source/
exclude_docs: "*.ipynb"

theme:
  name: material
  font: false # a page asks nothing of other hosts
  palette: { primary: white, accent: deep orange }
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, toc.follow]

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - attr_list
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Course:
      - course/index.md
      - course/01-chain-rule.md
      - course/02-reverse-mode.md
      - course/03-tensors.md
      - course/04-gradcheck.md
      - course/05-dropout.md
      - course/06-forward-mode.md
      - course/07-adding-an-op.md
      - course/08-compiler.md
  - Manual:
      - tensors.md
      - autograd.md
      - models.md
      - dropout.md
      - training.md
      - checkpoints.md
      - pictures.md
      - debugging.md
      - compile.md
      - onnx.md
      - mpi.md
      - scipy.md
      - pytorch.md
      - limits.md
  - Results:
      - experiments.md
      - examples.md
      - benchmarks.md
  - API:
      - api/index.md
      - api/functions.md
      - api/tensor.md
      - api/autograd.md
      - api/nn.md
      - api/functional.md
      - api/training.md
      - api/tools.md
  - Contributing:
      - architecture.md
      - testing.md
