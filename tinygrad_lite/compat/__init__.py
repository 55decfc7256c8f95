"""Names that exist only so that PyTorch scripts run. None of them changes a result.

Scripts reach them by PyTorch's paths, such as `tinygrad_lite.backends.cudnn`, which `paths.py` leads here.
"""
