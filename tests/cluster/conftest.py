import httpx
import pytest

from tests.cluster.ranks import BUDGET, needs_mpi, own_server


@pytest.fixture(scope="module")
def cluster():
    """A server with three ranks."""
    needs_mpi()
    with own_server("--cluster", "local:3", "--memory", 3 * BUDGET) as server:
        yield server


@pytest.fixture(scope="module")
def alone():
    with own_server("--memory", BUDGET) as server:
        yield server


@pytest.fixture(params=["alone", "cluster"])
def either(request) -> httpx.Client:
    """The same requests must get the same replies with MPI and without."""
    return request.getfixturevalue(request.param).http
