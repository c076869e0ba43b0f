import pytest

import anyshape


@pytest.fixture(scope="session")
def local_client():
    with anyshape.local(device="cpu") as client:
        yield client
