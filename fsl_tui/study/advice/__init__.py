"""Which source to pre-train on: `recommend`, and the `calibrate` that it rests on."""
