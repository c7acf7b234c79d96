import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def cluster():
    """Two single-threaded worker processes, shared by the tests that leave them as they were."""
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as shared:
        yield shared


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected
