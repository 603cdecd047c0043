"""The bounds that keep a reader's memory fixed."""

CHUNK_ROWS = 65_536
CHUNK_BYTES = 16 << 20
MAX_RECORD_BYTES = 16 << 20
"""The longest line or message."""
MAX_EXPANDED_BYTES = 256 << 20
"""The most that a Kafka batch, or an Arrow message, may decompress to."""
MAX_COLUMNS = 20_000
MAX_CELLS = 1 << 25
"""Rows times fields in one table of JSON records, nulls included."""
RAW_BYTES = 4096
"""How much of a rejected record's text is kept."""
