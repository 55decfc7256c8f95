"""ResNets (He, Zhang, Ren and Sun, 2015), with torchvision's names for their weights, so that its files load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import nn
from ..compat.paths import attributes_for_paths
from ..engine.tensor import Tensor

__all__ = ["BasicBlock", "Bottleneck", "ResNet", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]
__path__: list[str] = []  # so that imports of torchvision's files below this one look further
globals()["__getattr__"] = attributes_for_paths(__name__)  # unseen by type checkers, which should find misspellings


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


class BasicBlock(nn.Module):
    """Two 3×3 convolutions, added to their input. `downsample` gives the input their shape."""

    expansion = 1

    def __init__(self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None) -> None:
        super().__init__()
        self.conv1, self.bn1, self.relu = _conv(inplanes, planes, 3, stride), nn.BatchNorm2d(planes), nn.ReLU()
        self.conv2, self.bn2 = _conv(planes, planes, 3), nn.BatchNorm2d(planes)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(out + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """The same with one 3×3 convolution, between two 1×1 that narrow and widen the channels."""

    expansion = 4

    def __init__(self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inplanes, planes, 1), nn.BatchNorm2d(planes)
        self.conv2, self.bn2 = _conv(planes, planes, 3, stride), nn.BatchNorm2d(planes)
        self.conv3, self.bn3 = _conv(planes, 4 * planes, 1), nn.BatchNorm2d(4 * planes)
        self.relu, self.downsample = nn.ReLU(), downsample

    def forward(self, x: Tensor) -> Tensor:
        out = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self.relu(self.bn3(self.conv3(out)) + (x if self.downsample is None else self.downsample(x)))


BlockClass = type[BasicBlock | Bottleneck]


def _stage(block: BlockClass, inputs: int, planes: int, count: int, stride: int) -> nn.Sequential:
    outputs, downsample = planes * block.expansion, None
    if stride != 1 or inputs != outputs:
        downsample = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
    return nn.Sequential(block(inputs, planes, stride, downsample), *[block(outputs, planes) for _ in range(count - 1)])


class ResNet(nn.Module):
    """Four stages with the given numbers of blocks. Each after the first halves the image and doubles the channels."""

    def __init__(self, block: BlockClass, layers: Sequence[int], num_classes: int = 1000) -> None:
        super().__init__()
        self.conv1, self.bn1, self.relu = _conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = _stage(block, 64, 64, layers[0], 1)
        self.layer2 = _stage(block, 64 * block.expansion, 128, layers[1], 2)
        self.layer3 = _stage(block, 128 * block.expansion, 256, layers[2], 2)
        self.layer4 = _stage(block, 256 * block.expansion, 512, layers[3], 2)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(512 * block.expansion, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))


def _builder(depth: int, block: BlockClass, *layers: int) -> Callable[..., ResNet]:
    def build(pretrained: bool = False, *, weights: Any = None, num_classes: int = 1000) -> ResNet:
        if pretrained or weights is not None:
            raise NotImplementedError(
                f"resnet{depth}: trained weights are not downloaded. Fetch torchvision's .pth file, "
                "and call model.load_state_dict(load(path))"
            )
        return ResNet(block, layers, num_classes)

    build.__name__, build.__doc__ = f"resnet{depth}", f"A ResNet of {depth} layers, with random weights."
    return build


resnet18, resnet34 = _builder(18, BasicBlock, 2, 2, 2, 2), _builder(34, BasicBlock, 3, 4, 6, 3)
resnet50, resnet101 = _builder(50, Bottleneck, 3, 4, 6, 3), _builder(101, Bottleneck, 3, 4, 23, 3)
resnet152 = _builder(152, Bottleneck, 3, 8, 36, 3)
