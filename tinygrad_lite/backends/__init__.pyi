# For type checkers, which cannot follow compat/paths.py.
from ..compat.backends import *  # noqa: F403
