"""What every backend does with a call: checking arguments, naming a bad value, the last resort."""
