import importlib
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch):
    """Imports a file of scripts/manual."""
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "scripts" / "manual")
    return importlib.import_module
