"""Read a source to its end, as a run would."""

import json
from contextlib import closing
from dataclasses import dataclass, field

from birchstream_connectors import SourceOptions, open_source
from birchstream_connectors.source import advance


@dataclass
class Read:
    positions: dict
    rows: list = field(default_factory=list)
    offsets: list = field(default_factory=list)
    rejected: list = field(default_factory=list)
    chunks: list = field(default_factory=list)

    def take(self, chunk):
        assert len(chunk.offsets) == chunk.table.num_rows
        chunk.table.validate(full=True)
        self.chunks.append(chunk)
        self.rows += chunk.table.to_pylist()
        self.offsets += chunk.offsets.tolist()
        self.rejected += chunk.rejected.to_pylist()
        advance(self.positions, json.loads(json.dumps(chunk.positions)))
        return self

    def column(self, name):
        return [row.get(name) for row in self.rows]

    @property
    def bad_lines(self):
        return [int(row["position"].rpartition(":")[2]) for row in self.rejected]


def drain(source, positions=None):
    result = Read(dict(positions or {}))
    with closing(source):
        for chunk in source.read(positions or {}):
            result.take(chunk)
    return result


def read(specs, positions=None, **options):
    return drain(open_source(specs, SourceOptions(**options)), positions)
