from itertools import islice

import pyarrow as pa
import pytest

from birchstream_connectors import Chunk
from birchstream_connectors.source import Unread
from birchstream_connectors.sources import Joined


class Scripted:
    replayable = True

    def __init__(self, *states, error=None):
        self.states, self.error = states, error

    def read(self, positions, event_times=None):
        yield from (Chunk(pa.table({}), **state) for state in self.states)
        if self.error:
            raise self.error


def test_joined_sources_are_complete_only_as_far_as_the_one_that_is_behind():
    quiet = {"complete_until": 5, "caught_up": True}
    first = Scripted({"complete_until": 5}, quiet, quiet)
    second = Scripted({"complete_until": 8}, {"complete_until": 9, "caught_up": True, "trouble": "gone"})
    chunks = islice(Joined([], [first, second]).read({}), 5)
    assert [(chunk.complete_until, chunk.caught_up, chunk.trouble) for chunk in chunks] == [
        (None, False, None),
        (5, False, None),
        (8, False, None),
        (9, True, "gone"),
        (9, True, "gone"),
    ]


def test_files_that_cannot_be_read_do_not_block_the_next_source():
    files, seen = Scripted(error=Unread("edited")), []
    with pytest.raises(Unread):
        seen.extend(chunk.lag for chunk in Joined([files, Scripted({"lag": 3})], []).read({}))
    assert seen == [3]
    assert next(Joined([files], [Scripted({})]).read({})).trouble == "edited"
