"""What every backend does with a call: argument checks, groups, bad values, the last resort."""
