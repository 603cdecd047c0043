"""The numba decorators of the byte scanners. A kernel's helpers belong in its own file, or its cache can go stale."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL, and cannot allocate arrays."""
    compiled = _compile(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
        compiled._cache.load_overload = partial(_load, compiled._cache)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, _compile(function, no_cpython_wrapper=True))


def inline(function: Function) -> Function:
    """Compile a small helper into each of its callers."""
    return cast(Function, _compile(function, no_cpython_wrapper=True, forceinline=True))


def _compile(function: Callable[..., Any], **options: bool) -> Any:
    compiled = numba.njit(function, nogil=True, _nrt=False, no_cfunc_wrapper=True, **options)
    # Numba would compile the function again for each constant that a caller passes.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda given, named: resolve(tuple(map(numba.types.unliteral, given)), named)
    return compiled


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Numba's own loading first imports all that compiling needs, SciPy included, which slows every start."""
    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)
