"""Sources and sinks: Arrow batches with positions. They know nothing of clustering.

Each name loads when it is first used, so that a command line can show its flags without importing Arrow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
