"""Reading pictures as a person would: the text that the SVG shows."""

from xml.etree import ElementTree

import tinygrad_lite as tl

SVG = "{http://www.w3.org/2000/svg}"


def leaf(values):
    return tl.tensor(values, dtype=tl.float32, requires_grad=True)


def boxes(picture):
    """For each box, its pieces of text, starting with the title."""
    groups = ElementTree.fromstring(picture.render("svg")).iter(f"{SVG}g")
    return [
        [text.text.replace("\xa0", " ").strip() for text in group.iter(f"{SVG}text")]
        for group in groups
        if group.get("class") == "node"
    ]


def titles(picture):
    return [box[0] for box in boxes(picture)]


def box(picture, title):
    (found,) = [texts for texts in boxes(picture) if texts[0] == title]
    return found[1:]
