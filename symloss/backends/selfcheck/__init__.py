"""What the backends share to compare new machine code with the interpreter."""
