# For type checkers, which cannot follow compat/paths.py.
from .discrete import Categorical as Categorical
