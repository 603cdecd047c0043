import os

import pytest

# Tables are laid out for a pipe, whatever terminal the tests run in.
os.environ["COLUMNS"] = "120"


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A running Apache Kafka: see `tests.broker.Broker`."""
    from tests.broker import Broker, missing_tools

    if missing := missing_tools():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"Kafka tests need Java 17, Maven and OpenSSL. Not found: {', '.join(missing)}")
    with Broker(tmp_path_factory.mktemp("broker")) as running:
        yield running
