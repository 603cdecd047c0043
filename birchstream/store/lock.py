"""The lock that lets a store have one writer."""

import contextlib
import os
import sys
from pathlib import Path

import filelock

from birchstream.errors import StoreError


def locked(folder: Path) -> contextlib.ExitStack:
    """Take the writer's lock. Closing the result releases it, and so does the end of the process."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(folder / "writer.lock", blocking=False, thread_local=False))
            if sys.platform != "win32":
                import fcntl

                # Someone may delete the lock's file, so the folder is locked too, where the file system allows it.
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                except OSError as error:
                    if isinstance(error, BlockingIOError):
                        raise
        except (filelock.Timeout, BlockingIOError):
            raise StoreError(f"{folder} is locked by another writer; a store takes one at a time") from None
        return held.pop_all()
