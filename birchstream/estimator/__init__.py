"""`Birch`, the scikit-learn estimator: the tree and the methods without the rest."""
