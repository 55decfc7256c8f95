"""Text that any console can print. A pipe on Windows, for one, has no ∂."""

from __future__ import annotations

import sys
import unicodedata

SPELLINGS = {"∂": "d", "ᵀ": ".mT", "→": "->", "←": "<-", "±": "+-", "×": "x", "·": "|", "●": "o", "−": "-", "–": "-"}
SPELLINGS |= {"\u0302": "_hat", "≥": ">=", "≤": "<=", "≈": "~", "′": "_"}
SPELLINGS |= {"σ": "sigma", "μ": "mu", "δ": "d", "Δ": "D", "τ": "tau", "ĝ": "g_hat"}


def printable(text: str) -> str:
    """`text`, with a plain spelling for each character that standard output cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def spelt(character: str) -> str:
        try:
            character.encode(encoding)
        except UnicodeEncodeError:
            plain = SPELLINGS.get(character) or unicodedata.normalize("NFKC", character)  # ₁ is 1
            return plain.encode(encoding, "backslashreplace").decode(encoding)
        return character

    return text.translate({ord(character): spelt(character) for character in set(text) if not character.isascii()})


class Printable(str):
    """A string that `print` and f-strings spell in the way that the console needs."""

    __slots__ = ()

    def __str__(self) -> str:
        return printable(str.__str__(self))

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)
