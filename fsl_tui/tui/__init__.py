"""The Textual dashboard. It never queries the workspace on the UI thread."""
