"""The engine: tensors, the graph that they record, and the walk back through it.

To follow `(a * b).sum().backward()`, read these six files in order:

1. `op.py`        what an operation is: a forward function and its derivative rules
2. `graph.py`     the record that an operation leaves behind
3. `tensor.py`    the Tensor
4. `dispatch.py`  the forward pass: running an operation on Tensors, and recording it
5. `grads.py`     `backward()`: the first gradient, and `.grad`
6. `backward.py`  the walk back, and the chain rule at each node

The rest can wait until you ask what it answers:

- What else can an op declare, and which ops does the engine itself need? `contract.py`, `primitives.py`, `sums.py`
- Which dtype does a result get? `dtypes.py`, `promotion.py`
- How can a write be safe? `writes.py`, `views.py`, `paths.py`, `sharing.py`
- Why is a loop over rows not quadratic, and a left-out NaN not in the gradient? `rows.py`, `unused.py`
- How do `vmap`, the pictures and the compiler listen in? `tracers.py`, `identity.py`, `pieces.py`, `lending.py`
"""
