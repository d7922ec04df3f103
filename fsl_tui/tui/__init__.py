"""The Textual dashboard. It reaches the workspace through Lab alone, and never on the UI thread."""
