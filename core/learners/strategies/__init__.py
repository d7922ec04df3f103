"""Training on a source, with its labels or without them."""
