"""Run the queue's jobs: a supervisor hands them to workers, on this machine or on a Dask cluster."""
