"""The process and its machine: the cache on disk, cores, signals, and what is assumed of them."""
