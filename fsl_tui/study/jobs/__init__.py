"""From a study to finished jobs: planning, supervising and executing."""
