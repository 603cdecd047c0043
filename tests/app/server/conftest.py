import pytest

from tests import shops


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A closed store of three clusters and an incident."""
    table = shops.with_incident(shops.events()[0])
    return shops.written(tmp_path_factory.mktemp("shop"), table, time="ts", n_clusters=3)
