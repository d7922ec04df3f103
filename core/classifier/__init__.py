"""From a few labelled images to a classifier: features of several kinds under one linear head."""
