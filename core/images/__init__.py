"""From one image file to pixels. Nothing here knows of datasets."""
