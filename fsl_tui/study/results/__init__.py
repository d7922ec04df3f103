"""The one place that turns stored runs into cells, best sources, means and intervals."""
