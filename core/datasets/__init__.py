"""Images and their classes: reading, standardising and splitting. Nothing here needs torch."""
