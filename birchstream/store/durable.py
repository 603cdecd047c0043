"""Flushing and replacing files so that they survive a power loss, on each operating system."""

import os
import sys
import time
from pathlib import Path

_PATIENCE_SECONDS = 5


def sync(path: Path) -> None:
    """Flush a file, or the names in a folder, to the disk itself."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        if not _flushed_past_drive_cache(descriptor):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes) -> None:
    """Give a file new content, so that a reader or a crash sees either all of it or the old."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(content)
    sync(draft)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            os.replace(draft, path)
            return sync(path.parent)
        except PermissionError:
            # Windows refuses for as long as a reader has the file open, which is a moment.
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _flushed_past_drive_cache(descriptor: int) -> bool:
    """On macOS `fsync` stops at the drive's cache. Some file systems there offer nothing more."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:
            return False
        return True
    return False
