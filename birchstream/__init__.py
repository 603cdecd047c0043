"""Streaming BIRCH clustering with anomaly groups and a queryable history."""
