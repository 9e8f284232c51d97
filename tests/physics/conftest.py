import pytest
from own_plants import without_numba


@pytest.fixture
def plain_python(monkeypatch):
    """Compiling takes seconds, and has its own tests."""
    without_numba(monkeypatch)
