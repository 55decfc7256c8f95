"""Transforms, grids and ResNets give torchvision's results."""

import numpy as np
import pytest
from PIL import Image

import tinygrad_lite as tl

torch = pytest.importorskip("torch")
try:
    import torchvision
except (ImportError, RuntimeError) as error:  # the second, if it was built for another PyTorch
    pytest.skip(f"torchvision does not load: {error}", allow_module_level=True)

PIXELS = np.random.default_rng(0).integers(0, 256, (13, 18, 3), np.uint8)
CALLS = [
    "T.Resize(7)(x)",
    "T.Resize((20, 9), T.InterpolationMode.BICUBIC)(x)",
    "T.Resize([30], max_size=33)(x)",
    "T.Resize((5, 31), T.InterpolationMode.NEAREST)(x)",
    "T.Resize(6, antialias=False)(x)",
    *[f"T.CenterCrop({size})(x)" for size in (8, 7, (16, 5), (20, 21))],
    *[f"T.Pad((1, 2, 3, 4), padding_mode='{mode}')(x)" for mode in ("constant", "edge", "reflect", "symmetric")],
    "T.Pad((1, 2), fill=1)(x)",
    "T.Grayscale()(x)",
    "T.GaussianBlur((3, 5), 1.3)(x)",
    "T.RandomGrayscale(1)(x)",
    "T.RandomHorizontalFlip(1)(T.RandomVerticalFlip(1)(x))",
    "T.RandomResizedCrop(6, (4, 4), (2, 3))(x)",
    "T.functional.crop(x, -2, 3, 9, 20)",
    "T.RandomRotation((31, 31), fill=1)(x)",
    "T.RandomRotation((-70, -70), T.InterpolationMode.BILINEAR)(x)",
    "T.RandomAffine((20, 20), scale=(1.3, 1.3), shear=(10, 10, 5, 5))(x)",
    "T.functional.affine(x, -15, [2, -1], 0.8, 12.0, T.InterpolationMode.BILINEAR)",
    *[f"T.ColorJitter({name}=(0.3, 0.3))(x)" for name in ("brightness", "contrast", "saturation", "hue")],
    "T.functional.adjust_hue(x, -0.2)",
]


@pytest.mark.filterwarnings("ignore:Anti-alias")
@pytest.mark.parametrize("kind", ["RGB", "L", "tensor"])
@pytest.mark.parametrize("call", CALLS)
def test_transforms(call, kind):
    if kind == "tensor" and ("BILINEAR" in call or "hue" in call):
        with pytest.raises(TypeError, match="before ToTensor"):
            eval(call, {"T": tl.vision.transforms, "x": tl.ones(3, 4, 4)})
        return
    results = []
    for T in (tl.vision.transforms, torchvision.transforms):
        x = T.ToTensor()(PIXELS) if kind == "tensor" else Image.fromarray(PIXELS).convert(kind)
        results.append(np.array(np.asarray(eval(call, {"T": T, "x": x}))))
    np.testing.assert_allclose(*results, atol=1e-5, strict=True)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "1", "P", "I", "F"])
def test_to_tensor_and_back(mode):
    image, results = Image.fromarray(PIXELS).convert(mode), []
    for T in (tl.vision.transforms, torchvision.transforms):
        x = T.ToTensor()(image)
        results.append([np.asarray(x), np.asarray(T.ToPILImage("F" if mode == "F" else None)(x))])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("shape", [(5, 1, 4, 3), (9, 3, 4, 3), (1, 3, 4, 3), (1, 4, 3), (4, 3)])
@pytest.mark.parametrize(
    "options",
    [{}, {"nrow": 2, "padding": 0}, {"normalize": True, "pad_value": 0.5}, {"normalize": True, "scale_each": True}]
    + [{"normalize": True, "value_range": (-1, 1)}],
)
def test_grids(shape, options):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    theirs = torchvision.utils.make_grid(torch.tensor(x), **options)
    np.testing.assert_allclose(tl.vision.utils.make_grid(tl.tensor(x), **options), theirs.numpy(), atol=1e-6)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnets_take_torchvisions_weights(name):
    ours, theirs = (getattr(library.models, name)(num_classes=5).eval() for library in (tl.vision, torchvision))
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(1, 3, 40, 40)
    assert list(ours.state_dict()) == list(theirs.state_dict()) and list(ours._modules) == list(theirs._modules)
    np.testing.assert_allclose(ours(tl.tensor(x.numpy())).detach(), theirs(x).detach().numpy(), rtol=1e-3, atol=1e-3)
