"""Slips that both checkers must catch: on each line that is marked, and on no other."""

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim

x, layer = tl.randn(3, 4), nn.Linear(4, 2)

x.sofmax(1)  # wrong
tl.sigmod(x)  # wrong
F.rellu(x)  # wrong
nn.Lineer(4, 2)  # wrong
layer.evall()  # wrong
layer(x).bakward()  # wrong
nn.LSTM(4, 2)(x)[0].bakward()  # wrong
nn.ReLU()(x).bakward()  # wrong
tl.compile(layer)(x).bakward()  # wrong
tl.where(x > 0, x, 0).summ()  # wrong
(x == x).summ()  # wrong
x.sum(axis=1).summ()  # wrong
x.clone().add_(1).summ()  # wrong
x.max(1).value  # wrong  # noqa: B018

x.sum(dimm=1)  # wrong
x.sum(axis=1, keepdimm=True)  # wrong
x.max(1, keep_dim=True)  # wrong
x.add_(x, alhpa=2)  # wrong
x.backward(retain=True)  # wrong
tl.zeros(2, dtyp=tl.float32)  # wrong
F.conv2d(x, x, strides=2)  # wrong
nn.Conv2d(1, 1, kernel=3)  # wrong
optim.SGD(layer.parameters(), lr=0.1, momentun=0.9)  # wrong
layer(x, x)  # wrong
layer([1.0, 2.0])  # wrong

F.cross_entropy(x, x, reduction="avg")  # wrong
nn.MSELoss(reduction="Mean")  # wrong
nn.GELU(approximate="tan")  # wrong
nn.init.kaiming_normal_(x, mode="fanin")  # wrong
