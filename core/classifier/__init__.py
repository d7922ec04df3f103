"""The classifier's mathematics: features of several kinds under one linear head."""
