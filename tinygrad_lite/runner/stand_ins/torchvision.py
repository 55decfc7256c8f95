"""What `import torchvision` gives under `tinygrad-lite run`."""

from tinygrad_lite.runner.standing_in import Version, stand_in

stand_in(globals(), "tinygrad_lite.vision", Version("0.28.0"))
