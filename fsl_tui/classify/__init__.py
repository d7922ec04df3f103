"""From a few labelled images to a classifier: what `fit` and `predict` do, and the Python estimator."""
