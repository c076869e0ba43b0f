import pytest

from anyshape_kernels.runtime.engine import Engine


@pytest.fixture(scope="session")
def engine():
    engine = Engine("cpu")
    yield engine
    engine.close()
