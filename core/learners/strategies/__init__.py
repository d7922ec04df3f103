"""Pre-training strategies: how a source's images become training batches, with its labels or without them."""
