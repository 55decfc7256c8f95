"""What the reference adds to a docstring: the meanings of the arguments, a formula and an example."""

import fnmatch
import functools
import re
import tomllib

import names
from links import DOCS

GLOSSARY = DOCS / "api" / "arguments.toml"
EXAMPLES = DOCS / "api" / "examples.md"
CALCULUS = "element by element"  # the table that describes the functions whose docstrings a factory writes
SECTION = re.compile(r"^## (?P<names>.*?)\n(?P<formula>.*?)(?P<example>^```pycon\n.*?^```$)", re.MULTILINE | re.DOTALL)


@functools.cache
def tables():
    return tomllib.loads(GLOSSARY.read_text(encoding="utf-8"))


def applies(patterns, name):
    spellings = [name.replace("nn.functional.", "F.")]
    if found := re.fullmatch(r"(?:Tensor\.)?(\w+?)_?", name):  # `Tensor.add_` is also `add` and `tl.add`
        spellings += [found[1], f"tl.{found[1]}"]
    return any(fnmatch.fnmatchcase(spelling, pattern) for pattern in patterns.split() for spelling in spellings)


@functools.cache
def glossary(name):
    """The meanings that hold for this name. Later tables are more particular, and win."""
    chosen = [table for patterns, table in tables().items() if applies(patterns, name)]
    return {argument: meaning for table in chosen for key, meaning in table.items() for argument in key.split()}


def listed(name):
    """Pairs of arguments and their meaning. Arguments that mean the same share a pair."""
    sharing = {}
    for argument in names.arguments(name):
        if meaning := glossary(name).get(argument):
            sharing.setdefault(meaning, []).append("**" + argument.replace("*", r"\*") + "**")
    return [(", ".join(labels), meaning) for meaning, labels in sharing.items()]


def unexplained(name):
    """The arguments that neither the glossary nor the code in the docstring speaks of."""
    spoken_of = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", description(name)))))
    return [each for each in names.arguments(name) if each.lstrip("*") not in spoken_of and each not in glossary(name)]


def description(name):
    """The docstring. Where that only names a function, what the function does is added."""
    text = names.docstring(name)
    if (found := re.match(r"`(\w+)`, element by element\.$", text)) and found[1] in tables()[CALCULUS]:
        return f"{tables()[CALCULUS][found[1]]}, element by element."
    if found := re.fullmatch(r"`functional\.(\w+)` as a module\.", text):
        return f"{text}\n\n{names.docstring(f'nn.functional.{found[1]}')}"
    return text


@functools.cache
def examples():
    """For each name in a heading of examples.md, its formula and its example."""
    return {
        name: (section["formula"].strip(), section["example"])
        for section in SECTION.finditer(EXAMPLES.read_text(encoding="utf-8"))
        for name in re.findall(r"`tl\.([\w.]+)`", section["names"])
    }
