"""Templates of log lines and paths, mined online: `Connection from <*> closed`, `/user/<*>/cart`."""

from birchstream.encoding.templates.miner import Templates, has_templates

__all__ = ["Templates", "has_templates"]
