"""Conv-4's blocks in C, for jobs on a CPU."""
