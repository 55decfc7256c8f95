"""`tinygrad-lite run`: the script cannot tell that it is not run by Python, on PyTorch."""

import subprocess
import sys
import textwrap

import pytest

from tinygrad_lite.cli import main
from tinygrad_lite.runner.standing_in import Version

TRAINING = """
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 5), nn.Dropout(0.2), nn.Tanh(), nn.Linear(5, 1))
optimizer = torch.optim.Adam(model.parameters())
x, y = torch.randn(8, 3), torch.randn(8, 1)
for _ in range(WARM_UP):
    model(x[:2])
for step in range(6):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    print(f"{loss.item():.4f}")
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *options, args=(), python=False):
        (tmp_path / "script.py").write_text(textwrap.dedent(source), encoding="utf-8")
        command = [] if python else ["-m", "tinygrad_lite", "run", *options]
        command = [sys.executable, *command, "script.py", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", errors="replace")

    return run


def test_every_import_path_gives_the_librarys_own_objects(run):
    result = run("""
        import importlib.util
        import torch, torchvision
        import torch.backends.cudnn as cudnn
        import torch.nn.functional as F
        import torch.nn.parallel
        import torchvision.transforms.functional as TF
        from torch.cuda.amp import GradScaler
        from torch.distributions.categorical import Categorical
        from torch.nn.modules.batchnorm import _BatchNorm
        from torch.utils.data.dataloader import DataLoader
        from torchvision.transforms import v2
        import tinygrad_lite as tl

        assert torch.Tensor is tl.Tensor and F is tl.nn.functional is torch.nn.functional
        assert Categorical is tl.distributions.Categorical and DataLoader is tl.utils.data.DataLoader
        assert TF is tl.vision.transforms.functional and v2.Compose is torchvision.transforms.Compose
        assert cudnn is tl.backends.cudnn and GradScaler is torch.GradScaler
        assert issubclass(torch.nn.BatchNorm1d, _BatchNorm) and F.__name__ == "tinygrad_lite.nn.functional"
        assert torch.__version__ >= "2.8" and tl.__version__ != torch.__version__
        assert importlib.util.find_spec("torch.fx") is None and not hasattr(torch, "fx") and "cat" in dir(torch)
    """)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "ending", ["sys.exit(3)", "sys.exit('why')", "fail()", "def (", "None.thing", "import nothing"]
)
def test_arguments_status_and_traceback_are_pythons(run, tmp_path, ending):
    (tmp_path / "beside.py").write_text("def fail():\n    raise OSError('of its own')")
    source = f"import sys\nfrom beside import fail\nprint(sys.argv, __name__, __file__, sys.path[0])\n{ending}"
    args = ("--draw", "-h", "--", "--ver", "a b")
    ours, pythons = run(source, args=args), run(source, args=args, python=True)
    assert (ours.returncode, ours.stdout, ours.stderr) == (pythons.returncode, pythons.stdout, pythons.stderr)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("torch.fft.fft", "torch.fft"),
        ("import torch.fx.node", "torch.fx"),
        ("from torch.nn import LazyLinear", "torch.nn.LazyLinear"),
        ("torch.ones(1).q_scale()", "Tensor.q_scale"),
        ("from torchvision.datasets import LSUN", "torchvision.datasets.LSUN"),
        ("torch.cuda.Stream()", "torch.cuda.Stream"),
    ],
)
def test_a_missing_name_gets_one_line(run, line, name):
    result = run(f"import torch\n{line}")
    (message,) = result.stderr.splitlines()
    assert (
        result.returncode == 1 and f"script.py:2: tinygrad_lite has no {name};" in message and "pytorch.md" in message
    )


def test_worker_processes_get_the_same_torch(run):
    result = run("""
        import torch
        import torch.multiprocessing as mp

        def double(x):
            return x * 2, torch.Tensor.__module__

        if __name__ == "__main__":
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(double, (torch.ones(1),)))
    """)
    assert result.stdout.strip() == "(tensor([2.]), 'tinygrad_lite.engine.tensor')"


def test_looking_changes_nothing(run, tmp_path):
    source = "import os; os.mkdir(f'{os.getpid()}'); os.chdir(f'{os.getpid()}')" + TRAINING.replace("WARM_UP", "150")
    plain, watched = run(source), run(source, "--draw", "step.dot", "--watch", "run.html")
    assert watched.returncode == 0 and watched.stdout == plain.stdout and len(plain.stdout.split()) == 6
    picture = (tmp_path / "step.dot").read_text(encoding="utf-8")
    assert all(word in picture for word in ("Tanh", "mse_loss", "backward", "(8, 3)")) and "(2, 3)" not in picture
    assert "<html" in (tmp_path / "run.html").read_text(encoding="utf-8")


def test_it_draws_a_script_without_modules_or_optimizer(run, tmp_path):
    source = """
        import torch
        w = torch.ones(2, requires_grad=True)
        for _ in range(3):
            loss = w.exp().sum()
            loss.backward()
        raise ValueError
    """
    assert run(source, "--draw", "step.dot").returncode == 1
    assert "exp" in (tmp_path / "step.dot").read_text(encoding="utf-8")
    assert "nothing was drawn" in run("import torch", "--draw", "none.svg").stderr


def test_compiled_pieces_give_the_same_losses(run):
    source = TRAINING.replace("WARM_UP", "0")
    compiled = run(source, "--compile")
    assert compiled.stdout == run(source).stdout and "Sequential" in compiled.stderr


def test_compiling_without_numba_says_what_to_install(run):
    assert "tinygrad-lite[jit]" in run("import sys; sys.modules['numba'] = None", "--compile").stderr


def test_drawing_does_not_keep_a_policy_from_compiling(run):
    pytest.importorskip("numba")
    source = TRAINING.replace("for _ in range(WARM_UP):", "for _ in range(9):\n  with torch.no_grad():")
    report = run(source, "--compile", "--draw", "step.dot").stderr
    assert "Sequential.forward: 3 of 5 calls replayed" in report and "first_step" not in report


@pytest.mark.parametrize("first", ["", "import torch.utils.tensorboard"])
def test_tensorboardx_takes_tensors(run, tmp_path, first):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    pytest.importorskip("tensorboardX")
    result = run(f"""
        {first}
        import torch
        from tensorboardX import *

        with SummaryWriter(logdir="log") as writer:
            writer.add_scalar("loss", torch.ones(1, requires_grad=True).sum() / 2, 0)
    """)
    assert result.stderr == ""
    assert reading.EventAccumulator(str(tmp_path / "log")).Reload().Scalars("loss")[0].value == 0.5


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "no file"),
        (["--draw", "x.jpg", __file__], "must end in"),
        (["--watch", "nowhere/x.html", __file__], "no folder"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(args, message, capsys):
    assert main(["run", *args]) == 2 and message in capsys.readouterr().err


def test_versions_compare_by_number():
    version = Version("2.13.0")
    assert version >= "2.8" and version > (1, 13) and version < "10.0" and version <= "2.13.0" and not version < "2.2"
