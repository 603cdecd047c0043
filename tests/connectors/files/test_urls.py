"""Sources and sinks on an S3-compatible server that runs on loopback."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from birchstream_connectors import SourceError, SourceOptions, open_sink, split_source
from birchstream_connectors.locations import locate
from tests.connectors.reading import drain, read

SECRET = "dummy-secret"


@pytest.fixture(scope="module")
def url():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        query = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"

        def url(path):
            return f"s3://dummy-key:{SECRET}@events/{path}?{query}"

        filesystem, _ = pyarrow.fs.FileSystem.from_uri(url("") + "&allow_bucket_creation=true")
        filesystem.create_dir("events")
        parquet = io.BytesIO()
        pq.write_table(pa.table({"n": [1, 2, 3, 4]}), parquet, row_group_size=1)
        for name, content in {"a.parquet": parquet.getvalue(), "b.csv.gz": b"n\n5\n", "c.jsonl": b'{"n":6}\n'}.items():
            with filesystem.open_output_stream(f"events/day/{name}") as file:
                file.write(content)
        yield url
        server.stop()


def test_reads_and_resumes_without_keeping_credentials(url):
    result = read(url("day"))
    assert result.column("n") == [1, 2, 3, 4, 5, 6]
    assert list(result.positions) == [f"s3://events/day/{name}" for name in ("a.parquet", "b.csv.gz", "c.jsonl")]
    assert "dummy" not in json.dumps(result.positions)
    assert read(url("day/*"), result.positions).rows == []
    assert read(url("*/*.jsonl")).column("n") == [6]


def test_workers_share_a_prefix(url):
    shares = [drain(opener()).column("n") for opener in split_source(url("day"), SourceOptions(), 2)]
    assert all(shares) and sorted(shares[0] + shares[1]) == [1, 2, 3, 4, 5, 6]


def test_writes(url):
    with open_sink(url("out/labels.csv.gz")) as sink:
        sink.write(pa.table({"n": [7]}))
    assert read(url("out")).rows == [{"n": 7}]


def test_an_object_that_is_written_again_is_checked_whole(url):
    def upload(middle):
        values = np.zeros(200_000)
        values[100_000] = middle
        location = locate(url("again.arrow"))
        with location.filesystem.open_output_stream(location.path) as file:
            pyarrow.feather.write_feather(pa.table({"n": values}), file, "uncompressed")

    upload(0)
    [(name, position)] = read(url("again.arrow")).positions.items()
    earlier = {name: position | {"modified": 1}}
    upload(0)
    assert read(url("again.arrow"), earlier).rows == []
    upload(1)
    with pytest.raises(SourceError, match="has changed"):
        read(url("again.arrow"), earlier)


def test_an_error_names_the_object_but_no_credentials(url):
    with pytest.raises(SourceError) as caught:
        read(url("missing.csv"))
    assert str(caught.value) == "no such file or folder: s3://events/missing.csv"


@pytest.mark.parametrize(
    "spec", ["nosuch://me:hunter2@place/t.csv", "nosuch://me:hun/ter2@place/t", "nosuch://place/t?sig=hunter2"]
)
def test_a_url_that_cannot_be_opened_is_not_repeated(spec):
    with pytest.raises(SourceError, match="nosuch://place/t") as caught:
        locate(spec)
    assert "ter2" not in str(caught.value) and caught.value.__suppress_context__
