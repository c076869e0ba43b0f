import pytest

from anyshape_kernels import cuda
from anyshape_kernels.runtime.engine import Engine


@pytest.fixture
def driver(monkeypatch):
    """A fake of the driver in place of the real one, whether or not there is a card."""
    pytest.importorskip("numba_cuda")
    if cuda.SIMULATED:
        pytest.skip("the simulator uses no driver")
    from tests.cuda.fake_driver import FakeDriver

    monkeypatch.setattr("anyshape_kernels.cuda.card.driver", fake := FakeDriver())
    return fake


@pytest.fixture
def fake_engine(driver):
    engine = Engine("cuda")
    yield engine
    engine.close()
