"""Methods: the losses that train a backbone. One a file."""
