"""Results and images as terminal text, for both the commands and the dashboard."""
