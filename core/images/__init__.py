"""From one image file to pixels."""
