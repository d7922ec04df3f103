"""Methods against each other on paired episodes: `compare` and `table`."""
