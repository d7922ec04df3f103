"""Send studies and episodes to other people and programs, and take their results in."""
