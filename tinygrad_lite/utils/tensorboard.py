"""Logs for TensorBoard, as in `torch.utils.tensorboard`. tensorboardX writes them."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..tree import tree_map

try:
    import tensorboardX
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "utils.tensorboard needs a writer: pip install 'tinygrad-lite[tensorboard]'", name=error.name
    ) from None

__all__ = ["SummaryWriter"]
__path__: list[str] = []  # so that `import tinygrad_lite.utils.tensorboard.writer` looks further


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        return np.array(value.detach()) if value.ndim else value.item()
    return value


def _taking_tensors(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method, assigned=("__name__", "__qualname__"))
    def add(self: Any, *args: Any, **options: Any) -> None:
        method(self, *tree_map(_plain, args), **tree_map(_plain, options))

    return add


_Writer = tensorboardX.writer.SummaryWriter


class SummaryWriter(_Writer):  # type: ignore[misc, valid-type]
    """Writes scalars, histograms, images, text and more into `log_dir`, by default a new folder in `runs`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
        **options: Any,  # tensorboardX's own
    ) -> None:
        folder = options.pop("logdir", log_dir)
        super().__init__(
            folder and os.fspath(folder), comment, purge_step, max_queue, flush_secs, filename_suffix, **options
        )
        self.log_dir: str = self.logdir

    add_scalar, add_scalars = _taking_tensors(_Writer.add_scalar), _taking_tensors(_Writer.add_scalars)
    add_image, add_images = _taking_tensors(_Writer.add_image), _taking_tensors(_Writer.add_images)
    add_audio, add_video = _taking_tensors(_Writer.add_audio), _taking_tensors(_Writer.add_video)
    add_histogram, add_pr_curve = _taking_tensors(_Writer.add_histogram), _taking_tensors(_Writer.add_pr_curve)
    add_embedding = _taking_tensors(_Writer.add_embedding)

    def get_logdir(self) -> str:
        """The folder of the logs."""
        return self.log_dir

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        *,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log one run's settings with its results."""
        super().add_hparams(tree_map(_plain, hparam_dict), tree_map(_plain, metric_dict), run_name, global_step)

    def add_graph(self, model: Callable[..., Any], input_to_model: Any = (), verbose: bool = False) -> None:
        """Log `viz.draw`'s picture of the model, as the image "graph"."""
        from PIL import Image

        from ..viz import draw

        inputs = input_to_model if isinstance(input_to_model, tuple | list) else (input_to_model,)
        picture = Image.open(io.BytesIO(draw(lambda: model(*inputs)).render("png")))
        self.add_image("graph", np.asarray(picture.convert("RGB")), dataformats="HWC")
