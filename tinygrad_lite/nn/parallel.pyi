# For type checkers, which cannot follow compat/paths.py.
from ..compat.parallel import *  # noqa: F403
