"""The positions in format_1/ were written by version 0.1.0, whole and in three parts, stopping within the last file."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from birchstream_connectors import SourceError, SourceOptions, overlap, split_source
from tests.connectors.files.test_file_source import append
from tests.connectors.reading import drain, read

SAVED = Path(__file__).with_name("format_1")


def restored(folder, parts):
    for path in (SAVED / "source").iterdir():
        os.utime(shutil.copy(path, folder), (1e9, 1e9))
    saved = json.loads((SAVED / "positions.json").read_text().replace("FOLDER", str(folder)))[str(parts)]
    return [part["positions"] for part in saved], [n for part in saved for n in part["rows"]]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("since", ["nothing", "touched", "moved", "compressed"])
def test_nothing_is_read_again(tmp_path, parts, since):
    positions, seen = restored(tmp_path, parts)
    assert 48 < len(seen) < 60
    append(tmp_path / "a.csv", "60\n")
    for path in list(tmp_path.iterdir()):
        if since == "touched":
            path.touch()
        elif since == "moved":
            path.rename(tmp_path / f"moved-{path.name}")
        elif since == "compressed" and path.suffix != ".gz":
            path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    for _ in range(2):
        openers = split_source(tmp_path, SourceOptions(), parts, positions)
        results = [drain(opener(), own) for opener, own in zip(openers, positions, strict=True)]
        positions = [result.positions for result in results]
        seen += [n for result in results for n in result.column("n")]
        assert sorted(seen) == list(range(61))


def test_parts_need_the_positions_of_all(tmp_path):
    positions, _ = restored(tmp_path, 3)
    with pytest.raises(SourceError, match="pass those of all parts"):
        drain(split_source(tmp_path, SourceOptions(), 3)[0](), positions[0])


@pytest.mark.parametrize("name", ["a.csv", "c.parquet"])
def test_they_overlap_with_a_new_reading_of_the_same_file(tmp_path, name):
    [positions], _ = restored(tmp_path, 1)
    assert overlap(positions, read(tmp_path / name).positions) == str(tmp_path / name)
