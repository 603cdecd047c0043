import logging
import ssl
import subprocess
import time
import traceback
from contextlib import closing
from urllib.error import URLError
from urllib.request import urlopen

import pyarrow as pa
import pytest
from pydantic import ValidationError

from birchstream_connectors.kafka import KafkaOptions, KafkaSink, KafkaSource
from birchstream_connectors.kafka.address import parse_url
from birchstream_connectors.kafka.connection import tls_context
from birchstream_connectors.source import SourceError
from tests.broker import PASSWORD, USER
from tests.connectors.kafka.helpers import column, events, json_server, next_rows, positions, produce, read_all


def login(mechanism="PLAIN", password=PASSWORD):
    return {"sasl_mechanism": mechanism, "sasl_username": USER, "sasl_password": password}


def round_trip(broker, listener, **options):
    url = broker.url(broker.create_topic(), listener=listener)
    with KafkaSink(url, KafkaOptions(**options)) as sink:
        sink.write(pa.table({"n": range(20_000)}))
    chunks = read_all(url, **options)
    assert column(chunks) == list(range(20_000))
    return chunks


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl_with_and_without_tls_leaves_no_secret(broker, caplog, mechanism):
    caplog.set_level(logging.DEBUG)
    chunks = round_trip(broker, "sasl", **login(mechanism))
    round_trip(broker, "sasltls", tls_ca=broker.certificate, **login(mechanism))
    options = KafkaOptions(**login(mechanism))
    assert PASSWORD not in f"{caplog.text} {positions(chunks)} {options!r} {options.model_dump_json()}"


def test_tls_and_client_certificates(broker, tmp_path):
    round_trip(broker, "tls", tls_ca=broker.certificate)
    locked = tmp_path / "locked.pem"
    subprocess.run(
        ["openssl", "pkey", "-in", broker.key, "-aes256", "-passout", "pass:word", "-out", locked], check=True
    )
    options = {"tls_ca": broker.certificate, "tls_cert": broker.certificate, "tls_key": locked}
    round_trip(broker, "mtls", tls_key_password="word", **options)
    with pytest.raises(SourceError, match="tls_key_password"):
        round_trip(broker, "mtls", **options)


def test_reading_outlasts_a_login_that_expires(broker):
    topic = broker.create_topic()
    with closing(KafkaSource(broker.url(topic, listener="sasl"), KafkaOptions(**login()))) as source:
        chunks = source.read({})
        for start in (0, 5):
            produce(broker, topic, events(start, start + 5))
            assert next_rows(chunks, 5) == list(range(start, start + 5))
            time.sleep(1.2)  # The listener's sessions last a second.


@pytest.mark.parametrize(
    ("listener", "trusted", "options", "message"),
    [
        ("sasl", False, login(password="wr0ng"), "wrong user name or password"),
        ("sasltls", True, login("SCRAM-SHA-512", "wr0ng"), "wrong user name or password"),
        ("sasl", False, {}, "Does it need a SASL login"),
        ("plain", False, login(password="wr0ng"), "does not take PLAIN"),
        ("plain", False, {"sasl_password": "wr0ng"}, "needs all of"),
        ("tls", False, {}, "speaks TLS|need tls"),
        ("tls", False, {"tls": True}, "Cannot trust the broker"),
        ("mtls", True, {}, "client certificate"),
        ("plain", True, {}, "does it use TLS"),
        ("tls", False, {"tls_ca": "absent.pem"}, "Cannot load the certificates in absent.pem"),
    ],
)
def test_a_wrong_setting_is_named(broker, listener, trusted, options, message):
    options = {**options, "tls_ca": broker.certificate} if trusted else options
    with pytest.raises(SourceError, match=message) as raised:
        read_all(broker.url("events", listener=listener), broker_timeout=1, **options)
    assert "wr0ng" not in "".join(traceback.format_exception(raised.value))


def test_an_authority_from_plain_openssl_is_accepted_under_the_strict_default_of_python_3_13(tmp_path, monkeypatch):
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout ca.key -out ca.pem",
        "req -newkey rsa:2048 -nodes -subj /CN=s -addext subjectAltName=IP:127.0.0.1 -keyout s.key -out s.csr",
        "x509 -req -in s.csr -CA ca.pem -CAkey ca.key -copy_extensions copy -out s.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)

    def strict(create=ssl.create_default_context, **arguments):
        context = create(**arguments)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "s.pem", tmp_path / "s.key")
    with json_server(lambda _: (200, 1)) as server:
        server.get_request = lambda: (serving.wrap_socket(server.socket.accept()[0], server_side=True), None)
        url = server.url.replace("http", "https")
        with pytest.raises(URLError, match="certificate verify failed"):
            urlopen(url, context=strict(cafile=tmp_path / "ca.pem"))
        with urlopen(url, context=tls_context(KafkaOptions(), tmp_path / "ca.pem")) as answer:
            assert answer.read() == b"1"


def test_a_certificate_for_another_name_is_refused(broker):
    with pytest.raises(SourceError, match="mismatch"):
        read_all(f"kafka://localhost:{broker.ports['tls']}/events", tls_ca=broker.certificate)


@pytest.mark.parametrize(
    "rest",
    [
        "me:hunter2@h:1/t",
        "me:hunter2/x@h/t",
        "h:hunter2/t",
        "h/t?password=hunter2",
        "h:1",
        "/t",
        "h:99999/t",
        "h/a b",
        "h/a,",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(rest):
    with pytest.raises(SourceError, match="Kafka URL") as raised:
        parse_url(f"kafka://{rest}")
    assert "hunter2" not in str(raised.value)


def test_urls():
    brokers, topics = parse_url("kafka://a.example,[::1]:19092/x.y,z_1,x.y")
    assert (brokers, topics) == ([("a.example", 9092), ("::1", 19092)], ["x.y", "z_1"])


def test_a_registry_url_with_a_password_is_refused_and_not_repeated():
    with pytest.raises(ValidationError, match="registry_password") as raised:
        KafkaOptions(schema_registry="https://me:hunter2@127.0.0.1")
    assert "hunter2" not in str(raised.value)
