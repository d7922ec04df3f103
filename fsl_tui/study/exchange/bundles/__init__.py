"""Bundles: one study's results in a ZIP file, which another workspace can import.

`archive` writes and reads the file, `checking` judges the rows that were read, and `merging` adds them to a
workspace.
"""
