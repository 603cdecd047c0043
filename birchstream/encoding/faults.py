"""Why rows cannot be encoded, in words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells
from birchstream.encoding.columns import Column
from birchstream.encoding.tables import as_text
from birchstream_connectors.cells import joined

BAD_TIME, BAD_WEIGHT, NO_DIRECTION, STRAY = -3, -4, -5, -6
"""More faults beside those of `rows`. A stray is a value where none belongs."""

_AMBIGUOUS = " for sure: its comma may be a decimal mark or a thousands separator. Say which with the decimal option"


def complaints(column: Column, values: pa.Array) -> np.ndarray:
    """Why each of these cells does not fit its column."""
    wanted = {
        "numeric": "a finite number within 1e100" + (" with a decimal comma" if column.decimal == "," else ""),
        "boolean": "true or false",
        "vector": f"a list of {column.size} finite numbers",
        "time": "a time" + f" with the time of day in {column.clock!r}" * bool(column.clock),
        "object": "an object, as in the other rows",
        "weight": "a positive weight, from 1e-50 to 1e50",
    }[column.role]
    text = as_text(values)
    start = joined(f"column {column.name!r}: '", pc.utf8_slice_codeunits(text, 0, 80), "' is not ")
    found = joined(start, wanted)
    if column.role == "numeric" and not column.spelling:
        found = pc.if_else(
            pc.match_substring_regex(text, cells.EITHER_MARK), joined(start, "a number", _AMBIGUOUS), found
        )
    elif column.role == "vector" and pa.types.is_nested(values.type) and not pa.types.is_struct(values.type):
        lengths = pc.list_value_length(cells.lists(values))
        longer = joined(found, ": it has ", as_text(lengths))
        found = pc.if_else(pc.not_equal(lengths, column.size).fill_null(False), longer, found)
    return found.fill_null(f"column {column.name!r}: the {column.role} is missing").to_numpy(zero_copy_only=False)
