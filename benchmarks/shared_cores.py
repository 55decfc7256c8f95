"""Eager jobs that share the cores, as on a class's server: `python benchmarks/shared_cores.py`."""

import subprocess
import sys
import tempfile
import time

from steps import plain_environment, print_row


def seconds(jobs):
    """For so many runs of the main job at once."""
    with tempfile.TemporaryDirectory() as folder:
        command, start = [sys.executable, "-m", "tinygrad_lite", "dropout", "--eager", "--out"], time.perf_counter()
        quiet = {"env": plain_environment(), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        running = [subprocess.Popen([*command, f"{folder}/{job}"], **quiet) for job in range(jobs)]
        if any([process.wait() for process in running]):  # noqa: C419 (all must end before the folder goes)
            sys.exit("a job failed")
        return time.perf_counter() - start


print_row(["jobs at once", "time", "times one job's"], head=True)
times = {jobs: min(seconds(jobs) for _ in range(2)) for jobs in (1, 2, 4)}
for jobs, each in times.items():
    print_row([str(jobs), f"{each:.1f} s", f"{each / times[1]:.2f}"])
