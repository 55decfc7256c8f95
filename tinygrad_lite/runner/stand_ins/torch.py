"""What `import torch` gives under `tinygrad-lite run`. Being a file on `sys.path`, it reaches worker processes too."""

from tinygrad_lite.runner.standing_in import Version, stand_in

stand_in(globals(), "tinygrad_lite", Version("2.13.0"))
