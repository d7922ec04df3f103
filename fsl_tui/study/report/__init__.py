"""A report of a workspace's results: one HTML page, with its figures and tables as files."""
