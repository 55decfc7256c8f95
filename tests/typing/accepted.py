"""Code as PyTorch users write it. Neither checker may complain, and `assert_type` shows that nothing is just Any."""

from typing import assert_type

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import Tensor, nn, optim
from tinygrad_lite.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm, self.pool = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.MaxPool2d(2)
        self.parts = nn.ModuleDict({"drop": nn.Dropout(0.25), "head": nn.Linear(16, 10)})
        self.register_buffer("centre", tl.zeros(1, 1, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, temperature: float = 1.0) -> Tensor:
        x = self.pool(F.relu(self.norm(self.conv(x - self.centre[None]))))
        return F.log_softmax(self.parts.head(self.parts["drop"](tl.flatten(x, 1))) / temperature, dim=1)


device = tl.device("cuda" if tl.cuda.is_available() else "cpu")
model = Net().to(device).train()
optimizer = optim.Adam(model.parameters(), lr=1e-3)
scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)
loader = DataLoader(TensorDataset(tl.randn(8, 1, 4, 4), tl.randint(10, (8,))), batch_size=4, shuffle=True)
for data, target in loader:
    optimizer.zero_grad()
    loss = F.nll_loss(model(data.to(device)), target, reduction="sum")
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    print(f"{loss.item():.3f}")
scheduler.step()

x, images = tl.randn(3, 4), tl.randn(2, 1, 4, 4)
assert_type(model(images, temperature=2), Tensor)
assert_type(tl.compile(model)(images), Tensor)
assert_type(nn.Linear(4, 2)(x), Tensor)
assert_type(nn.ReLU(inplace=True)(x), Tensor)
assert_type(nn.MSELoss(reduction="none")(x, x), Tensor)
output, (hidden, cell) = nn.LSTM(4, 2)(x)
assert_type(hidden, Tensor)
assert_type(F.conv2d(images, tl.ones(1, 1, 2, 2), stride=2), Tensor)

assert_type(x == x, Tensor)
assert_type((x != 0) & ~(x > 1), Tensor)
assert_type(-((2 * x + 1) ** 2) @ x.T / 3, Tensor)
assert_type(tl.where(x > 0, x, 0.0), Tensor)
assert_type(tl.where(x > 0), tuple[Tensor, ...])
assert_type(x.nonzero(), Tensor)
assert_type(x.sum(axis=1), Tensor)
assert_type(x.mean(1, keepdims=True), Tensor)
assert_type(tl.cat([x, x], axis=0).softmax(axis=-1), Tensor)
assert_type(tl.sum(x, dim=(0, 1), keepdim=True), Tensor)
assert_type(x.max(), Tensor)
assert_type(tl.min(x, x), Tensor)
assert_type(x.max(1)[1], Tensor)
assert_type(tl.max(x, dim=1, keepdim=True).values, Tensor)
assert_type(x.min(axis=1).indices, Tensor)
assert_type(x.topk(2, dim=1).indices, Tensor)
assert_type(x.exp().log1p_().hypot(x), Tensor)
assert_type(tl.tanh(x).float().view(-1, 2)[0], Tensor)
assert_type(x.add_(x, alpha=2).clamp_(min=0).unsqueeze(0), Tensor)
assert_type(x.size(0), int)
assert_type(x.size()[0], int)
x += 1
x[0] = 2


def count(value: Tensor | int) -> int:
    return assert_type(value, Tensor).numel() if isinstance(value, Tensor) else value


assert_type(Tensor([1.0]), Tensor)
