"""Most of a short command's time goes to loading libraries, and to unloading them."""

import atexit
import gc
import sys


class _WithoutPandas:
    """No command uses pandas, but Arrow imports it wherever it is installed.

    None in `sys.modules` would not do: compiled modules can take that for the module itself.
    """

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the command line does without pandas", name=name)


def hasten() -> None:
    sys.meta_path.insert(0, _WithoutPandas)
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def allow_pandas() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _WithoutPandas]
