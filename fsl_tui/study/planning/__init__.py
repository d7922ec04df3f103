"""Turn studies into runs and jobs, estimate their time, and add them to the queue."""
