"""Methods, one a file: the losses that train a backbone, each with its rule for answering queries."""
