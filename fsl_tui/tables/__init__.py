"""One table value, and a writer for each format."""
