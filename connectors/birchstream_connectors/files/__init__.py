"""Files, folders, URLs and pipes as sources."""
