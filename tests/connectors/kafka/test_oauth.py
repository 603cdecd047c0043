import base64
import json
import logging
import time
import traceback
from contextlib import closing
from urllib.parse import parse_qs

import pyarrow as pa
import pytest

from birchstream_connectors.kafka import KafkaOptions, KafkaSink, KafkaSource
from birchstream_connectors.source import SourceError
from tests.broker import SCOPE
from tests.connectors.kafka.helpers import column, events, json_server, next_rows, produce, read_all, until

SECRET = "s3cret+of/the client"


@pytest.fixture
def issuer():
    """A token endpoint. Its tokens last `life` seconds, and it says that they last `claimed`."""

    def answer(request):
        form = parse_qs(request.rfile.read(int(request.headers["Content-Length"])).decode())
        if server.down:
            return 503, {}
        login = base64.b64encode(b"reader:s3cret%2Bof%2Fthe+client").decode()
        if request.headers["Authorization"] != f"Basic {login}" or form["grant_type"] != ["client_credentials"]:
            return 401, {"error": "invalid_client"}
        claims = {"sub": "reader", "scope": form.get("scope", []), "exp": time.time() + server.life}
        parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims)]
        server.tokens.append(b".".join([*parts, b""]).decode())
        return 200, {"access_token": server.tokens[-1], "expires_in": server.claimed or server.life}

    with json_server(answer) as server:
        server.down, server.life, server.claimed, server.tokens = False, 600, None, []
        server.options = {
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": f"{server.url}/token",
            "oauth_client_id": "reader",
            "oauth_client_secret": SECRET,
            "oauth_scope": SCOPE,
        }
        yield server


def test_one_token_serves_every_connection_and_stays_secret(broker, issuer, caplog):
    caplog.set_level(logging.DEBUG)
    url = broker.url(broker.create_topic(3), listener="sasltls")
    options = {**issuer.options, "tls_ca": broker.certificate, "oauth_extensions": "logicalCluster=lkc-1, pool=p"}
    with KafkaSink(url, KafkaOptions(**options)) as sink:
        sink.write(pa.table({"n": range(1000)}))
    assert column(read_all(url, **options)) == list(range(1000)) and len(issuer.tokens) == 2
    assert not any(secret in f"{caplog.text} {KafkaOptions(**options)!r}" for secret in (SECRET, *issuer.tokens))


@pytest.mark.parametrize("claimed", [None, 600])
def test_reading_outlasts_its_tokens_and_an_outage_of_their_endpoint(broker, issuer, claimed):
    topic, issuer.life, issuer.claimed = broker.create_topic(), 2, claimed
    with closing(KafkaSource(broker.url(topic, listener="sasl"), KafkaOptions(**issuer.options))) as source:
        chunks = source.read({})
        until(chunks, lambda seen: seen and seen[-1].caught_up)
        issuer.down = True
        until(chunks, lambda seen: seen and seen[-1].trouble)
        issuer.down = False
        produce(broker, topic, events(5))
        assert next_rows(chunks, 5) == list(range(5)) and len(issuer.tokens) > 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"oauth_client_secret": "wr0ng"}, "refused the login .HTTP 401, 'invalid_client'"),
        ({"oauth_scope": "other"}, "refused a new OAuth token.*insufficient_scope"),
        ({"oauth_client_id": None}, "An OAuth login needs all of"),
        ({"sasl_mechanism": None}, "An OAuth login needs all of"),
    ],
)
def test_a_wrong_setting_is_named(broker, issuer, change, message):
    with pytest.raises(SourceError, match=message) as raised:
        read_all(broker.url("events", listener="sasl"), **{**issuer.options, **change})
    assert not any(s in "".join(traceback.format_exception(raised.value)) for s in (SECRET, *issuer.tokens))
