"""The CF-tree: clustering features, nodes, insertion and rebuilding. It knows only NumPy arrays."""
