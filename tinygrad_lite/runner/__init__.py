"""`tinygrad-lite run`: a PyTorch script on this library, with no edit.

`command.py` runs the script, `stand_ins/` holds the `torch`, `torchvision` and `tensorboardX` that it imports,
and `first_step.py` finds its first training step, to draw it.
"""
