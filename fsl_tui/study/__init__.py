"""The researcher's wing: plan a study, run its jobs, and read its results."""
