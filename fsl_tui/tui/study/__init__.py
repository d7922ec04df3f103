"""The researcher's tabs."""
