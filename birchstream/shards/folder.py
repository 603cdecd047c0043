"""A folder of shards: ordinary stores in subfolders, under a manifest that holds the merged clusters' ids."""

from pathlib import Path

from birchstream.errors import StoreError
from birchstream.store.parts import Checkpoint


def shard_paths(folder: Path, count: int) -> list[Path]:
    return [folder / f"shard-{number}" for number in range(count)]


def shards_of(folder: Path, checkpoint: Checkpoint) -> list[Path]:
    """The shards under a manifest; none for an ordinary store, or before the shards have been made."""
    return shard_paths(folder, checkpoint.facts["shards"]) if checkpoint.facts.get("divided") else []


def refuse_engine(folder: Path, checkpoint: Checkpoint) -> None:
    """Only a store that one Engine wrote can be resumed by one."""
    if "shards" in checkpoint.facts:
        raise StoreError(
            f"{folder} is a folder of shards that a Dask run writes. Resume it with --dask (run_on_dask), "
            "or read it with birchstream.open"
        )
    if "origins" in checkpoint.facts:
        raise StoreError(
            f"{folder} was merged from several stores, each with its own clock and positions, so it can be queried but "
            "not resumed. Resume those stores, or start a new one with --schema-from and query it together with this"
        )
