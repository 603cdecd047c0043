"""Names that a package offers but loads on first use, so that the command line starts without numba."""

import importlib
from collections.abc import Callable
from typing import Any


def loader(package: str, homes: dict[str, list[str]]) -> Callable[[str], Any]:
    """A module `__getattr__` for the names that each submodule in `homes` defines."""

    def load(name: str) -> Any:
        for module, names in homes.items():
            if name in names:
                return getattr(importlib.import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load
