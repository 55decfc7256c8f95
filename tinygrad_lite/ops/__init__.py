"""The ops. Each primitive (in capitals) has its forward and its derivative side by side.

The functions in lower case are the public interface: they check arguments, as PyTorch spells them, and then
run a primitive or a composition of them. `methods.py` makes them methods of Tensor.
"""
