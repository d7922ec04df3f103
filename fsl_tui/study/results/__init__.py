"""Turn stored runs into figures and tables. Nothing here writes to the database.

`run_table` is the one table of runs, and pairs runs and their episodes. The intervals come from
`core.statistics`. The other modules are queries on these.
"""
