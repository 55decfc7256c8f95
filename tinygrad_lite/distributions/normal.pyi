# For type checkers, which cannot follow compat/paths.py.
from .continuous import Normal as Normal
