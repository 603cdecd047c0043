"""The questions that users ask. Each is a function of one checkpoint."""
