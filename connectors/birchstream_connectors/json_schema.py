"""Choose a type for each field of scanned JSON documents that fits every one of its values."""

import json

import numpy as np
import pyarrow as pa

from birchstream_connectors import json_scan as js
from birchstream_connectors.limits import MAX_CELLS, MAX_COLUMNS

MAP_KEYS = 1000
"""A nested object with more distinct keys than this, most of them absent from each, is a map: it arrives as text."""

SCALARS = {
    frozenset(): pa.null(),
    frozenset({js.BOOLEAN}): pa.bool_(),
    frozenset({js.INTEGER}): pa.int64(),
    frozenset({js.FLOAT}): pa.float64(),
    frozenset({js.INTEGER, js.FLOAT}): pa.float64(),
}


class Plan:
    """The schema of scanned documents."""

    def __init__(self, data: np.ndarray, scan: js.Scan) -> None:
        self._data, self._fields = data, scan.fields
        self._counts = np.zeros((len(scan.fields), js.OBJECT + 1), np.int64)
        js.count_kinds(scan.tape, self._counts)
        self._uses = self._counts.sum(axis=1)
        used = np.flatnonzero(self._uses[1:]) + 1
        self._by_parent = used[np.argsort(scan.fields[used, js.PARENT], kind="stable")]
        self._parents = scan.fields[self._by_parent, js.PARENT]
        self.nodes = np.full(len(scan.fields), -1)
        """The number of each field's type in the schema, in pre-order from the document's 0; -1 if it has none."""
        self.nodes[0] = 0
        self.uses = [int(self._uses[0])]
        """How many values each node has."""

        columns = self._members([0], named=True)
        room = min(MAX_COLUMNS, MAX_CELLS // max(1, self._uses[0]))
        self.crowding = columns[np.argsort(-self._uses[columns], kind="stable")[room:]]
        """The rarest columns, for which a table of so many rows has no room."""
        self._room = room - len(columns)
        self.schema = pa.schema(self._struct(np.setdiff1d(columns, self.crowding)))

    def _members(self, owners: list[int], named: bool) -> np.ndarray:
        spans = zip(*np.searchsorted(self._parents, np.add([[0], [1]], owners)), strict=True)
        members = np.concatenate([self._by_parent[first:last] for first, last in spans])
        return members[(self._fields[members, js.NAME_END] > self._fields[members, js.NAME_START]) == named]

    def _struct(self, members: np.ndarray) -> pa.StructType:
        spellings: dict[str, list[int]] = {}  # "é" and "\u00e9" are one name
        for member, (_, start, end, _) in zip(members.tolist(), self._fields[members].tolist(), strict=True):
            spellings.setdefault(json.loads(self._data[start:end].tobytes()), []).append(member)
        return pa.struct({name: self._type(field) for name, field in spellings.items()})

    def _type(self, field: list[int]) -> pa.DataType:
        counts = self._counts[field].sum(axis=0)
        self.nodes[field] = len(self.uses)
        self.uses.append(int(counts.sum()))
        counts[[js.NULL, js.NOT_A_NUMBER]] = 0
        kinds = frozenset(np.flatnonzero(counts).tolist())
        if kinds in SCALARS:
            return SCALARS[kinds]

        if kinds == {js.OBJECT}:
            members = self._members(field, named=True)
            sparse = 2 * self._uses[members].sum() < counts[js.OBJECT] * len(members)
            if not (sparse and len(members) > min(MAP_KEYS, self._room)) and len(members) <= MAX_COLUMNS:
                self._room -= len(members)
                return self._struct(members)
        elif kinds == {js.ARRAY}:
            elements = self._members(field, named=False).tolist()
            return pa.list_(self._type(elements))
        return pa.string()
