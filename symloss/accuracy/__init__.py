"""The accuracy bound, and the points at which it is measured."""
