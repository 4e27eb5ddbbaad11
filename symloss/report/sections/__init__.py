"""The parts of a report. Each is written from a derivation, and none knows a loss by name."""
