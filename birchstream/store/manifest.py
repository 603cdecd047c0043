"""The manifest: the one file of a store that is ever replaced. It names the files of the last checkpoint."""

import json
from pathlib import Path
from typing import Any

import crc32c

from birchstream.errors import StoreError
from birchstream.store.migrations import MIGRATIONS
from birchstream.store.parts import Checkpoint, DamageError, Part

FORMAT = 2
CURRENT = "manifest.json"
PREVIOUS = "manifest.previous.json"
DATA = "data"


def encode(checkpoint: Checkpoint) -> bytes:
    body = checkpoint.facts | {"files": [part.entry() for part in checkpoint.parts]}
    return json.dumps({"format": FORMAT, "crc32c": _checksum(body), "checkpoint": body}).encode()


def read(path: Path) -> Checkpoint:
    """The checkpoint that a manifest lists, in today's format. That of an older format is migrated in memory."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise StoreError(
                f"{path.parent} has store format {document['format']}, and this birchstream reads up to format "
                f"{FORMAT}. Upgrade birchstream"
            )
        body = document["checkpoint"]
        if document["format"] not in range(1, FORMAT + 1) or document["crc32c"] != _checksum(body):
            raise ValueError
        parts = [Part.listed(path.parent / DATA, entry) for entry in body.pop("files")]
    except (FileNotFoundError, NotADirectoryError):
        if path.with_name(PREVIOUS).exists():
            raise DamageError(f"{path} is missing") from None
        raise StoreError(f"{path.parent} is not a birchstream store: it has no {path.name}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamageError(f"{path} is damaged: it does not match its checksum") from None
    checkpoint = Checkpoint(body, parts)
    for migrate in MIGRATIONS[document["format"] - 1 :]:
        checkpoint = migrate(checkpoint)
    return checkpoint


def _checksum(body: dict[str, Any]) -> int:
    return crc32c.crc32c(json.dumps(body).encode())
