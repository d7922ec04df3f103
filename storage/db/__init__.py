"""The database of a workspace: its tables, the queries on them, and their migrations.

Functions that take a `session` work inside their caller's transaction.
"""
