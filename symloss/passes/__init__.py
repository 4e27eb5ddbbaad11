"""From IR to IR: a formula over the reals becomes the programs that a backend compiles."""
