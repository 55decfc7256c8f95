"""`torch.version`: this build is for no kind of GPU."""

cuda = hip = None
