"""The parts of `kafka://host:port[,host:port]/topic[,topic]`."""

import re
from typing import NamedTuple

from birchstream_connectors.source import SourceError

FORM = "kafka://host:port[,host:port]/topic[,topic]"
_BROKER = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|((?:[\w-]{1,63}\.?){1,127}+))(?::(\d{1,5}))?", re.ASCII)
_TOPIC = re.compile(r"[\w.-]{1,249}", re.ASCII)


class Broker(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_url(url: str) -> tuple[list[Broker], list[str]]:
    """The brokers and topics. No error repeats the URL, which may hold a password."""
    if "@" in url:
        raise SourceError(
            "A Kafka URL must not hold credentials: set sasl_username and sasl_password"
            " in the config file or the environment."
        )
    if "?" in url:
        raise SourceError(f"A Kafka URL takes no parameters: write {FORM}, and give settings as options.")
    hosts, _, names = url.removeprefix("kafka://").partition("/")
    matches = [_BROKER.fullmatch(host) for host in hosts.split(",")]
    brokers = [Broker(match[1] or match[2], int(match[3] or 9092)) for match in matches if match]
    if not url.startswith("kafka://") or not all(matches) or not all(0 < broker.port < 65536 for broker in brokers):
        raise SourceError(f"The Kafka URL has no valid host and port: write {FORM}.")
    topics = list(dict.fromkeys(names.removesuffix("/").split(",")))
    if not all(map(_TOPIC.fullmatch, topics)):
        raise SourceError(f"The Kafka URL has no valid topic (letters, digits, '.', '_' and '-'): write {FORM}.")
    return brokers, topics
