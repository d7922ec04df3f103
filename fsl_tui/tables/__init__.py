"""One table value, and a writer for each format.

Build a `table.Table` from plain values. `terminal` lays it out for a screen, and `writers` gives it as CSV,
JSON, Markdown, LaTeX or HTML. Each writer escapes users' text, so its callers must not.
"""
