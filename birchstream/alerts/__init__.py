"""Getting alerts to the people on call, and what those people say back: mutes and the names of clusters."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
