"""The errors that ops raise. Each is also the type that PyTorch or NumPy would raise in its place."""


class ShapeError(RuntimeError, ValueError):
    """The shapes of the operands do not fit the op."""


class DTypeError(RuntimeError, TypeError):
    """The dtype of an operand does not fit the op."""


class OutOfRangeError(IndexError, RuntimeError):
    """An index or a dimension lies outside the tensor."""
