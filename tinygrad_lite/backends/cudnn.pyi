# For type checkers, which cannot follow compat/paths.py.
benchmark: bool
deterministic: bool
enabled: bool
allow_tf32: bool

def is_available() -> bool: ...
