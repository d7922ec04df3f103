"""The practitioner's commands."""
