"""Measuring where a formula misses the accuracy bound, and placing guards there."""
