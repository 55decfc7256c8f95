"""What the compiler says when it cannot do all that was asked."""


class CompileError(RuntimeError):
    """With `fullgraph=True`: the function cannot be replayed whole."""


class CompileWarning(UserWarning):
    """The function cannot be replayed whole, or not as machine code. Its results are right all the same."""
