"""Apache Kafka on loopback, for tests and benchmarks. `python tests/broker.py --port N` runs one in the foreground."""

import argparse
import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock
from kafka import KafkaAdminClient

VERSION = "4.4.0"
JARS = [
    ("org.apache.kafka", "kafka_2.13", VERSION),
    ("org.apache.kafka", "kafka-tools", VERSION),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
]
USER, PASSWORD, SCOPE = "reader", "s3cret-of-the-tests", "kafka"
LIGHT_JVM = ["-Xmx320m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]


def missing_tools() -> list[str]:
    """The programs that a broker needs and that are not installed."""
    return [tool for tool in ("java", "mvn", "openssl") if shutil.which(tool) is None]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def class_path() -> str:
    """Kafka's jars, which Maven fetches the first time."""
    folder = platformdirs.user_cache_path("birchstream-kafka", version=VERSION, ensure_exists=True)
    listing = folder / "classpath.txt"
    with FileLock(folder / "lock"):
        if not (listing.exists() and all(map(os.path.isfile, listing.read_text().split(os.pathsep)))):
            name = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
            jars = "".join(f"<dependency>{name.format(*jar)}</dependency>" for jar in JARS)
            (folder / "pom.xml").write_text(
                f"<project><modelVersion>4.0.0</modelVersion>{name.format('test', 'broker', 1)}"
                f"<dependencies>{jars}</dependencies></project>"
            )
            _run(["mvn", "-q", "-B", "dependency:build-classpath", f"-Dmdep.outputFile={listing}"], cwd=folder)
    return listing.read_text()


def java(main: str, *arguments: object) -> list[str]:
    """The command that runs one of Kafka's own programs."""
    return ["java", *LIGHT_JVM, "-cp", class_path(), main, *map(str, arguments)]


def _run(command: list[str], **options) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Broker:
    """One KRaft node with its data in `folder`. With `joins`, the next broker of that node's cluster.

    `address` is plain text. `ports` also has TLS ("tls"), TLS with a client certificate ("mtls"), and SASL without and
    with TLS ("sasl", "sasltls"). `certificate` serves as the authority and, with `key`, as the client's certificate.
    """

    def __init__(
        self, folder: Path, port: int | None = None, joins: "Broker | None" = None, **settings: object
    ) -> None:
        self.folder, self.joins, self.settings = folder, joins, settings
        self.controller: Broker = joins.controller if joins else self
        self.node = joins.node + 1 if joins else 1
        self.cluster = joins.cluster if joins else "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
        self.ports = {"plain": port or free_port()}
        if not joins:
            self.ports |= {name: free_port() for name in ("controller", "tls", "mtls", "sasl", "sasltls")}
        self.address = f"127.0.0.1:{self.ports['plain']}"
        self.certificate, self.key = folder / "certificate.pem", folder / "key.pem"
        self.process: subprocess.Popen | None = None

    def __enter__(self) -> "Broker":
        self._format()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def url(self, *topics: str, listener: str = "plain") -> str:
        return f"kafka://127.0.0.1:{self.ports[listener]}/{','.join(topics)}"

    def admin(self) -> KafkaAdminClient:
        return KafkaAdminClient(bootstrap_servers=self.address)

    def create_topic(self, partitions: int = 1, name: str | None = None, **configs: str) -> str:
        """Make a topic and return its name. Settings take underscores for dots: `cleanup_policy="compact"`."""
        name = name or f"topic-{uuid.uuid4().hex[:10]}"
        settings = {key.replace("_", "."): value for key, value in configs.items()}
        layout = {"assignments": {number: [self.node] for number in range(partitions)}, "configs": settings}
        with self.admin() as admin:
            admin.create_topics({name: layout}, wait_for_metadata=True)
        return name

    def start(self) -> None:
        log = self.folder / "broker.log"
        with log.open("a") as output:
            command = java("kafka.Kafka", self.folder / "server.properties")
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.ports["plain"])) == 0:
                    self.admin().close()
                    return
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"The broker did not start:\n{log.read_text()[-4000:]}")

    def stop(self, gracefully: bool = False) -> None:
        if self.process:
            self.process.send_signal(signal.SIGTERM if gracefully else signal.SIGKILL)
            self.process.wait()

    def freeze(self) -> None:
        """Stop it as a lost network would: connections stay open, and nothing answers."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def _format(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        listeners = {name: f"{name.upper()}://127.0.0.1:{port}" for name, port in self.ports.items()}
        settings = {
            "node.id": self.node,
            "process.roles": "broker" if self.joins else "broker,controller",
            "log.dirs": (self.folder / "data").as_posix(),
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(listeners.values()),
            "listener.security.protocol.map": "PLAIN:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MTLS:SSL,"
            "SASL:SASL_PLAINTEXT,SASLTLS:SASL_SSL",
            "inter.broker.listener.name": "PLAIN",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{self.controller.ports['controller']}",
            "broker.heartbeat.interval.ms": 500,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 1 << 23,
            "log.retention.ms": -1,
            **({} if self.joins else self._security()),
            **{key.replace("_", "."): value for key, value in self.settings.items()},
        }
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        _run(java("kafka.tools.StorageTool", "format", "-t", self.cluster, "-c", properties, *users))

    def _security(self) -> dict[str, object]:
        request = "req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        _run(["openssl", *request.split(), "-keyout", str(self.key), "-out", str(self.certificate)])
        both = self.folder / "keystore.pem"
        both.write_text(self.key.read_text() + self.certificate.read_text())
        settings: dict[str, object] = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": both.as_posix(),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate.as_posix(),
            "listener.name.mtls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.plain.connections.max.reauth.ms": 1000,
        }
        plain = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        oauth = (  # It checks a token's subject, expiry and scope, and wants no signature.
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
            f' unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="{SCOPE}";'
        )
        logins = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram, "oauthbearer": oauth}
        for listener in ("sasl", "sasltls"):
            for mechanism, login in logins.items():
                settings[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = login
        return settings


@contextmanager
def cluster(folder: Path, size: int) -> Iterator[list[Broker]]:
    """Brokers that notice within three seconds when one is lost. The first is the controller and the coordinator."""
    brokers = [Broker(folder / "1", broker_session_timeout_ms=3000)]
    while len(brokers) < size:
        brokers.append(Broker(folder / str(len(brokers) + 1), joins=brokers[-1]))
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.__enter__, brokers))
        for internal in ("__transaction_state", "__consumer_offsets"):
            brokers[0].create_topic(name=internal, cleanup_policy="compact")
        yield brokers
    finally:
        for broker in brokers:
            broker.stop()


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Run Apache Kafka on 127.0.0.1 until interrupted. Its data is not kept."
    )
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if missing := missing_tools():
        sys.exit(f"A broker needs Java 17, Maven and OpenSSL. Not found: {', '.join(missing)}")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(f"Cannot listen on port {port}: {error.strerror}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder:
        broker = Broker(Path(folder), port)
        try:
            with broker:
                print(f"Kafka is ready at kafka://{broker.address}", flush=True)
                sys.exit(f"The broker ended with status {broker.process.wait()}")
        except KeyboardInterrupt:
            broker.stop()


if __name__ == "__main__":
    main()
