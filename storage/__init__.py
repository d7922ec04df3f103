"""What a workspace keeps: the database with its queue and results, and the files beside it."""
