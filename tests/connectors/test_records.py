import weakref

import numpy as np

from birchstream_connectors.records import arrow_copy


def test_a_buffer_for_arrows_threads_holds_nothing_of_pythons():
    data = np.arange(5, dtype=np.uint8)
    buffer, alive = arrow_copy(data), weakref.ref(data)
    del data
    assert alive() is None and buffer.to_pybytes() == bytes(range(5))
