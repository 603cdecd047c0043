"""The numba decorators of the byte scanners. A kernel's helpers belong in its own file, or its cache can go stale."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL, and cannot allocate arrays."""
    compiled = _compile(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, _compile(function, no_cpython_wrapper=True))


def inline(function: Function) -> Function:
    """Compile a small helper into each of its callers."""
    return cast(Function, _compile(function, no_cpython_wrapper=True, forceinline=True))


def _compile(function: Callable[..., Any], **options: bool) -> Any:
    return numba.njit(function, nogil=True, _nrt=False, no_cfunc_wrapper=True, **options)
