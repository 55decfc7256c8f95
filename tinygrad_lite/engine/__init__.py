"""The engine: tensors, the graph that they record, and the walk back through it.

Read the files in this order:

1. `op.py`          what an operation is: a forward function and its derivative rules
2. `graph.py`       the record that an operation leaves behind
3. `tensor.py`      the Tensor
4. `dispatch.py`    running an operation on Tensors, and recording it
5. `primitives.py`  the few operations that the engine itself needs
6. `backward.py`    reverse-mode differentiation

`views.py` and `writes.py` make writing to a tensor safe. `totals.py` is the backward step for the less usual
nodes, and `unused.py` keeps left-out elements out of gradients. The rest is housekeeping.
"""
