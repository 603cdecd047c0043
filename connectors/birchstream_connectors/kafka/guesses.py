"""What a value that was refused may be, to tell the user."""

import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.kafka.arrow_values import ARROW_MAGICS
from birchstream_connectors.records import Decoded

SIGNATURES = {
    (b"\x00", b"\x01"): "Avro or Protobuf behind a Schema Registry's prefix (see --schema-registry)",
    (b"\x1f\x8b",): "gzip data",
    (b"\x28\xb5\x2f\xfd",): "zstd data",
    (b"\x04\x22\x4d\x18",): "lz4 data",
    (b"Obj\x01",): "a whole Avro file",
    (b"\xc3\x01",): "Avro's single-object encoding",
    (b"PAR1",): "a Parquet file",
    (b"\xac\xed",): "a serialized Java object",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a Python pickle",
    (b"\xff\xfe", b"\xfe\xff", b"{\x00"): "UTF-16 text",
    (b"<",): "XML",
    (b"eyJ",): "JSON in base64",
    ARROW_MAGICS: "Arrow IPC",
    tuple(bytes([first]) for first in (*range(0x81, 0x90), 0xDE)): "MessagePack",
    tuple(bytes([first]) for first in range(0xA1, 0xB8)): "CBOR",
}


def explained(decoded: Decoded, values: pa.LargeBinaryArray) -> Decoded:
    if not decoded.reasons:
        return decoded
    guesses = map(_looks_like, pc.binary_slice(values.take(decoded.bad), 0, 48).to_pylist())
    pairs = zip(decoded.reasons, guesses, strict=True)
    return decoded._replace(reasons=[f"{why}: it looks like {guess}" if guess else why for why, guess in pairs])


def _looks_like(head: bytes) -> str | None:
    """A guess at the encoding of a value that was refused; None if it starts as JSON does."""
    for magics, name in SIGNATURES.items():
        if head.startswith(magics):
            return name
    if head.lstrip()[:1] in b'{["' or head.strip() in (b"null", b"true", b"false"):
        return None
    if "".join(head.decode(errors="surrogateescape")[:-3].split()).isprintable():
        return "delimited text, such as CSV" if any(mark in head for mark in b",;\t") else "plain text"
    return "binary data, such as Protobuf or Avro without its schema (see --protobuf-schema and --avro-schema)"
