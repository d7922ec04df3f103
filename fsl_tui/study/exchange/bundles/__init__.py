"""Named studies: listing them, removing them, and handing them to another workspace."""
