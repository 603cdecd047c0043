"""A path or URL as a place on a file system, with a name that is safe to store and show."""

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
import pyarrow.fs

from birchstream_connectors.source import SourceError

URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]+)://(?:(?P<login>[^/@]*|[^/:]*:(?!\d+/)[^@]*)@)?(?P<host>[^/?@]*)(?P<path>(?:/[^?]*)?)"
    r"(?:\?(?P<query>.*))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Location:
    filesystem: pyarrow.fs.FileSystem
    path: str
    origin: str = ""
    """A URL's scheme and host; empty for the local file system."""
    secrets: tuple[str, ...] = ()

    def name(self, path: str) -> str:
        """What positions and messages call `path`: the same however it was reached, and free of credentials."""
        if not self.origin:
            return os.path.realpath(path)
        bucket = self.origin.partition("://")[2]
        return f"{self.origin}/{path.removeprefix(bucket + '/').lstrip('/') if path != bucket else ''}"

    def path_of(self, name: str) -> str:
        """The inverse of `name`."""
        bucket = self.origin.partition("://")[2]
        if not name.startswith(f"{self.origin}/") or not self.origin:
            return name
        return (bucket if f"{self.path}/".startswith(f"{bucket}/") else "") + name.removeprefix(self.origin)

    def failure(self, verb: str, path: str, error: Exception) -> SourceError:
        cause = str(error)
        for secret in self.secrets:
            cause = cause.replace(secret, "***")
        return SourceError(f"cannot {verb} {self.name(path)}: {cause}")


def locate(spec: str) -> Location:
    if "://" not in spec or os.path.exists(spec):
        return Location(pyarrow.fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(spec)).replace(os.sep, "/"))
    url = URL.fullmatch(spec)
    if url is None:
        raise SourceError("a URL is malformed: write its user name and password percent-encoded")
    if url["scheme"] == "file":
        return locate(unquote(url["path"]))
    origin = f"{url['scheme']}://{url['host']}"
    try:
        filesystem, path = pyarrow.fs.FileSystem.from_uri(spec.replace(" ", "%20"))
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        # The library's message quotes the URL, in spellings that cannot all be foreseen.
        private = url["login"] or url["query"]
        cause = "check its scheme and options, and percent-encode its credentials" if private else error
        raise SourceError(f"cannot open {origin}{url['path']}: {cause}") from None
    login = (url["login"] or "").split(":", 1)
    tokens = [value for key, value in parse_qsl(url["query"] or "") if re.search("sig|key|token|secret", key, re.I)]
    return Location(filesystem, path.rstrip("/"), origin, tuple(filter(None, [*login, *map(unquote, login), *tokens])))
