"""The API reference: it has every public name, explains every argument, and its examples are true."""

import doctest
import functools

import pytest

import tinygrad_lite as tl


@pytest.fixture
def names(script):
    for extra in ("einops", "onnx", "tensorboardX"):
        pytest.importorskip(extra)
    return script("names")


@pytest.fixture
def meanings(script, names):
    return script("meanings")


def test_it_has_every_public_name(names):
    listed = set(names.everything())
    for path in ("", "Tensor.", "nn.", "nn.functional.", "optim.", "func.", "autograd.", "viz.", "debug."):
        owner = functools.reduce(getattr, path.split(".")[:-1], tl)
        for name, member in vars(owner).items():
            ours = callable(member) and getattr(member, "__module__", "").startswith("tinygrad_lite")
            if ours and not name.startswith("_"):
                assert path + name in listed
    assert {"compile", "save", "onnx.export", "Tensor.shape", "nn.Module.state_dict", "nn.ModuleList.append"} <= listed
    assert {"debug.check", "compiler.in_pieces", "experiments.study", "vision.transforms.ToTensor"} <= listed


def test_every_entry_says_what_it_is(names):
    assert [name for name in names.sections_entries() if not names.docstring(name)] == []


def test_every_argument_is_explained(names, meanings):
    missing = {name: arguments for name in names.everything() if (arguments := meanings.unexplained(name))}
    assert not missing, "explain these in docs/api/arguments.toml, or in backticks in the docstring"


def test_a_new_argument_is_noticed(meanings, monkeypatch):
    def novelty(input, dim, sharpness, bluntness):
        """Cuts with this `sharpness`."""

    monkeypatch.setattr(tl, "novelty", novelty, raising=False)
    assert meanings.unexplained("novelty") == ["bluntness"]


def test_the_particular_meaning_wins(meanings):
    assert "central difference" in meanings.glossary("autograd.gradcheck")["eps"]
    assert "divisor" in meanings.glossary("optim.Adam")["eps"]
    assert meanings.glossary("Tensor.scatter_")["index"] == meanings.glossary("scatter")["index"]


@pytest.mark.parametrize(
    ("name", "start"),
    [("exp", "exp"), ("optim.Adam", "class Adam("), ("debug.check", "def check("), ("Tensor.exp", "exp")],
)
def test_a_source_link_leads_to_the_definition(name, start, names):
    path, line = names.definition(name)
    assert path.read_text(encoding="utf-8").splitlines()[line - 1].startswith(start)


def test_the_examples_are_true(names, meanings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = meanings.examples()
    assert {"optim.Adam", "autograd.gradcheck", "nn.Dropout", "compile"} <= set(examples) <= set(names.everything())
    assert len(set(examples.values())) == meanings.EXAMPLES.read_text(encoding="utf-8").count("\n## ")
    usual = {"tl": tl, "nn": tl.nn, "F": tl.nn.functional, "optim": tl.optim, "viz": tl.viz, "debug": tl.debug}
    runner = doctest.DocTestRunner(verbose=False)
    for example, name in {example: name for name, (_, example) in examples.items()}.items():
        tl.manual_seed(0)
        runner.run(doctest.DocTestParser().get_doctest(example.removesuffix("```"), dict(usual), name, None, 0))
    assert runner.failures == 0 and runner.tries > 100
