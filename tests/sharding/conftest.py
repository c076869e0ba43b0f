import pytest

from anyshape_kernels.sharding.sharder import Sharder


@pytest.fixture(scope="session")
def sharder(engine):
    return Sharder(engine)
