"""What kept a source's rows from being labelled in full."""

import warnings

import pyarrow as pa

from birchstream.app.terminal import counted
from birchstream.encoding import Encoder
from birchstream.encoding.objects import parents
from birchstream.errors import DataError

_MOST_NAMES = 8


class Troubles:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._missing = {column.name: {column.name, *parents([column.name])} for column in encoder.columns}
        """The features that no rows have had so far, each with the names that it may come under."""
        self._rows = self._unusable = self._unparsed = 0
        self._why_unusable = self._why_unparsed = ""

    def note_unparsed(self, rejected: pa.Table) -> None:
        if len(rejected) and not self._unparsed:
            self._why_unparsed = "{position}: {reason}".format_map(rejected.slice(0, 1).to_pylist()[0])
        self._unparsed += len(rejected)

    def note_rows(self, rows: pa.Table, clusters: pa.ChunkedArray) -> None:
        present = set(rows.schema.names)
        self._missing = {name: names for name, names in self._missing.items() if not names & present}
        if clusters.null_count and not self._unusable:
            self._why_unusable = self._encoder.encode(rows, learn=False).reasons[0].as_py()
        self._rows, self._unusable = self._rows + len(rows), self._unusable + clusters.null_count

    def tell(self) -> None:
        """Fail if there were records and none could be labelled, and otherwise warn."""
        names = list(self._missing) if self._rows else []
        lacking = f"the source lacks {counted(len(names), 'column')} of the store's: "
        lacking += ", ".join(map(repr, names[:_MOST_NAMES])) + ", ..." * (len(names) > _MOST_NAMES)
        if self._unusable == self._rows and self._unusable + self._unparsed:
            causes = lacking if names else "", self._why_unusable, self._why_unparsed
            raise DataError(f"No row could be labelled: {'; '.join(filter(None, causes))}")
        for count, message in (
            (len(names), f"Labelled by the other columns, since {lacking}"),
            (self._unparsed, f"Left out {counted(self._unparsed, 'unreadable record')}, such as {self._why_unparsed}"),
            (self._unusable, f"The labels are null in {counted(self._unusable, 'row')}, such as {self._why_unusable}"),
        ):
            if count:
                warnings.warn(message, stacklevel=1)
