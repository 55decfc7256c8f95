"""Second names for modules: PyTorch's import paths, for things that live elsewhere here."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

# Both sides are below `tinygrad_lite`. A pattern's groups fill the `{}` of its home.
HOMES = {
    "(accelerator|amp|backends|cuda|jit|multiprocessing|random|special|testing|version)": "compat.{}",
    r"backends\.(cuda|cudnn|mps)": "compat.backends:{}",
    r"(?:cuda\.)?amp(?:\.autocast_mode|\.grad_scaler)?": "compat.amp",
    r"nn\.parallel(?:\.data_parallel|\.distributed)?": "compat.parallel",
    r"nn\.modules(?:\.[a-z]+)?": "compat.modules",
    r"utils\.tensorboard\.writer": "utils.tensorboard",
    r"utils\.model_zoo|utils\.data\.distributed": "compat.absent",
    r"optim\.(?:adadelta|adagrad|adam|adamw|rmsprop|sgd)": "optim",
    r"utils\.hooks": "nn.hooks",
    r"autograd\.variable": "autograd",
    r"distributions\.(?:bernoulli|beta|categorical|dirichlet|gamma|normal)": "distributions",
    r"distributions\.(?:independent|multivariate_normal|one_hot_categorical|uniform)": "distributions",
    r"distributions\.transformed_distribution": "distributions",
    r"distributions\.utils": "distributions.distribution",
    r"vision\.datasets\.(?:cifar|folder|mnist|vision)": "vision.datasets",
    r"vision\.transforms\.(?:transforms|v2)": "vision.transforms",
    r"vision\.models\.resnet": "vision.models",
}


class Aliases:
    """An import hook. Where `home_of(name)` gives another name, the import yields that very object, not a copy."""

    def __init__(self, home_of: Callable[[str], str | None]) -> None:
        self.home_of = home_of

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        home = self.home_of(name)
        return None if home is None else ModuleSpec(name, self, loader_state=home)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = resolve_name(module.__spec__.loader_state)


def _home_of(name: str) -> str | None:
    package, _, path = name.partition(".")
    if package == "tinygrad_lite":
        for pattern, home in HOMES.items():
            if match := re.fullmatch(pattern, path):
                return f"{package}.{home.format(*match.groups())}"
    return None


def attributes_for_paths(package: str) -> Callable[[str], object]:
    """A module's `__getattr__`, for scripts that write `distributions.normal.Normal` without importing that path."""

    def __getattr__(name: str) -> object:
        if home := _home_of(f"{package}.{name}"):
            return resolve_name(home)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return __getattr__


sys.meta_path.insert(0, Aliases(_home_of))
