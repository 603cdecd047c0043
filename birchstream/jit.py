"""The numba decorators, and the cache of compiled kernels.

Numba's own cache goes stale when a callee in another file changes, so each module's kernels are cached in a folder
named after a hash of its source and of every birchstream module that it imports.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core.runtime import rtsys

from birchstream.compiler import Compiler, without_collector

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parent
_IMPORT = re.compile(r"^from birchstream([\w.]*) import ([\w, ]*)", re.MULTILINE)

on_first_miss: list[Callable[[], None]] = []
"""Each is called once, when a kernel is not in the cache and could be put there."""

as_index = cast(Callable[[Any], int], np.int64)
"""Widens an int32 in a kernel, so that the helper that takes it is not compiled a second time."""


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL, and cannot allocate arrays.

    Going without numba's runtime is what makes passing arrays free: there are no reference counts to keep.
    """
    return _cached(function, _nrt=False)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate arrays."""
    return cast(Function, _compile(function, _nrt=False, no_cpython_wrapper=True))


def inline(function: Function) -> Function:
    """Compile a small helper into each of its callers."""
    return cast(Function, _compile(function, _nrt=False, no_cpython_wrapper=True, forceinline=True))


def readonly(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """A contiguous read-only view, so that a kernel compiles once for both Arrow's buffers and NumPy's."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def _compile(function: Callable[..., Any], **options: bool) -> Any:
    # No fastmath: results must not depend on how the compiler split a loop.
    compiled = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=Compiler, **options
    )
    # Numba would compile the function again for each constant that a caller passes.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda given, named: resolve(tuple(map(numba.types.unliteral, given)), named)
    compiled._compiler.compile = _compiling()(compiled._compiler.compile)
    return compiled


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Surrounds the compilation of each function that is not in the cache. Numba's compiler lock is held."""
    _announce()
    with without_collector():
        yield


@functools.cache
def _announce() -> None:
    logging.getLogger("birchstream").info("Compiling kernels for this processor. Later runs reuse them.")


def _cached(function: Function, **options: bool) -> Function:
    compiled = _compile(function, **options)
    folder = _cache_folder(Path(function.__code__.co_filename))
    if folder is not None:
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = usual
        compiled._cache.load_overload = functools.partial(_load, compiled._cache)
    return cast(Function, compiled)


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Numba's own loading first imports all that compiling needs, SciPy included, which slows every start."""
    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        if (found := cache._load_overload(signature, context)) is not None:
            return found
    while on_first_miss:
        on_first_miss.pop()()
    return None


@functools.cache
def _cache_folder(source: Path) -> Path | None:
    """Where the kernels of `source` are cached, or None if that place cannot be written."""
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("birchstream")
    key = _fingerprint(source) + ("-checked" if numba.config.BOUNDSCHECK else "")
    folder = Path(base, key)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@functools.cache
def _fingerprint(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    digest = hashlib.sha256(text.encode())
    for package, names in _IMPORT.findall(text):
        place = _ROOT.joinpath(*package.split(".")[1:])
        for module in (place, *(place / name for name in re.findall(r"\w+", names))):
            if module.with_suffix(".py").is_file():
                digest.update(_fingerprint(module.with_suffix(".py")).encode())
    return digest.hexdigest()[:20]
