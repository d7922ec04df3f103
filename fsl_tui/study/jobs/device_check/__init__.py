"""`doctor --device`: a small job of each kind on a device, held to the CPU's result."""
