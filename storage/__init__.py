"""What a workspace keeps: the database, and files that are written safely.

All SQL is in the package `db`. `workspace`, `files`, `artifacts` and `dataset_files` load no SQLAlchemy, so
jobs and the classifier can use them without a database.
"""
