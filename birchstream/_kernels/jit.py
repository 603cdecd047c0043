"""The numba decorators, and the cache of compiled kernels.

Numba's own cache goes stale when a callee in another file changes, so each module's kernels are cached in a folder
named after a hash of its source and of every module of ours that it imports.
"""

import functools
import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT = re.compile(r"^from (birchstream\w*)([\w.]*) import (\([^)]*\)|[\w, ]*)", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
"""No fastmath, since results must not depend on how the compiler split a loop. Without numba's runtime a kernel
cannot allocate, and in return keeps no reference counts, which makes passing arrays free."""

on_first_compile: list[Callable[[], None]] = []
"""Each is called once, when a kernel is not in the cache and could be put there."""

as_index = cast(Callable[[Any], int], np.int64)
"""Widens an int32 in a kernel, so that the helper that takes it is not compiled a second time."""


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL, and cannot allocate arrays."""
    folder = _cache_folder(Path(function.__code__.co_filename))
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return cast(Function, numba.njit(function, cache=folder is not None, **_OPTIONS))
    finally:
        numba.config.CACHE_DIR = usual


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate arrays."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a small helper into each of its callers."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def readonly(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """A contiguous read-only view, so that a kernel compiles once for both Arrow's buffers and NumPy's."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


class _Announcer(event.Listener):
    """Says, once, why a first run is slow."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith("birchstream"):
            self.announced = True
            logging.getLogger("birchstream").info("Compiling kernels for this processor. Later runs reuse them.")
            for call in on_first_compile if _cache_folder(Path(__file__)) else ():
                call()

    def on_end(self, ended: Any) -> None:
        """Nothing is said at the end."""


event.register("numba:compile", _Announcer())


@functools.cache
def _cache_folder(source: Path) -> Path | None:
    """Where the kernels of `source` are cached, or None if that place cannot be written."""
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("birchstream")
    folder = Path(base, _fingerprint(source) + ("-checked" if numba.config.BOUNDSCHECK else ""))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@functools.cache
def _fingerprint(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    digest = hashlib.sha256(text.encode())
    for root, package, names in _IMPORT.findall(text):
        place = Path(sys.modules[root].__path__[0], *package.split(".")[1:])
        for module in (place, *(place / name for name in re.findall(r"\w+", names))):
            if module.with_suffix(".py").is_file():
                digest.update(_fingerprint(module.with_suffix(".py")).encode())
    return digest.hexdigest()[:20]
