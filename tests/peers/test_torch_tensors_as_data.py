"""PyTorch's tensors are taken wherever NumPy's arrays are."""

import pytest

import tinygrad_lite as tl

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_as_data_operand_and_value(dtype, requires_grad):
    theirs, x = torch.tensor([1.0, 2.0], dtype=getattr(torch, dtype), requires_grad=requires_grad), tl.ones(2)
    assigned = tl.zeros(2)
    assigned[:] = theirs
    for made in tl.tensor(theirs), tl.as_tensor(theirs), x * theirs, tl.zeros(2).copy_(theirs), assigned:
        assert (type(made), made.dtype, made.tolist()) == (tl.Tensor, tl.float32, [1, 2])


def test_as_index_and_mask():
    x = tl.arange(3)
    assert x[torch.tensor([2, 0])].tolist() == [2, 0] and x[torch.tensor([False, True, True])].tolist() == [1, 2]
