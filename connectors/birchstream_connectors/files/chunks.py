"""A reader's pieces as the chunks of a source."""

import lzma

import pyarrow as pa

from birchstream_connectors.files.reading import Piece
from birchstream_connectors.limits import MAX_COLUMNS
from birchstream_connectors.source import Chunk, Positions, SourceError
from birchstream_connectors.tables import plain

READ_ERRORS = (OSError, EOFError, UnicodeError, lzma.LZMAError, pa.ArrowException)
"""What libraries raise for a file that is missing, damaged or cut short."""


def chunk_of(name: str, piece: Piece, positions: Positions) -> Chunk:
    if piece.table.num_columns > MAX_COLUMNS:
        raise SourceError(f"{name} has {piece.table.num_columns:,} columns; the limit is {MAX_COLUMNS:,}")
    return Chunk(plain(piece.table), name, piece.offsets, positions, piece.rejected)


def heartbeat() -> Chunk:
    return Chunk(pa.table({}))
