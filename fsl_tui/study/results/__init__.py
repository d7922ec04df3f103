"""Turn stored runs into figures. Nothing here writes to the database.

`run_table` is the one table of runs, and `pairing` pairs runs and their episodes. The intervals come from
`core.statistics`. The other modules are queries on these.
"""
