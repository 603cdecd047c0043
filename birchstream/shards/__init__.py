"""Several stores seen as one."""
