"""Data-parallel training, on two real processes of this machine."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("mpi4py") and MPIEXEC), reason="needs the mpi extra, and an MPI such as mpich"
)


def on_two_ranks(*command):
    limits = {"MPIEXEC_TIMEOUT": "200", "OPENBLAS_NUM_THREADS": "1"}
    launch = [MPIEXEC, "-n", "2", sys.executable, *command]
    return subprocess.run(launch, capture_output=True, text=True, env=os.environ | limits, timeout=180)


def test_two_ranks_equal_one_process():
    job = on_two_ranks(HERE / "two_ranks.py", "succeeds")
    assert (job.returncode, job.stdout.count("done")) == (0, 2), job.stderr


@pytest.mark.parametrize(("how", "message"), [("raises", "out of luck"), ("exits", "rank 1 is at the end")])
def test_a_rank_that_fails_or_leaves_ends_the_job(how, message):
    job = on_two_ranks(HERE / "two_ranks.py", how)
    assert job.returncode != 0
    assert message in job.stderr
    assert "done" not in job.stdout


def test_the_example():
    job = on_two_ranks(HERE.parents[1] / "examples" / "data_parallel.py", "--epochs", "3")
    assert job.returncode == 0, job.stderr
    assert "CompileWarning" not in job.stderr
    assert float(re.search(r"accuracy: ([\d.]+)% with 2 ranks", job.stdout)[1]) > 80
