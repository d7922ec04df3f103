"""`fsl-tui doctor`: check a workspace, or compare a device's results with the CPU's."""
