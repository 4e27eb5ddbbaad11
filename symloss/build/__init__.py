"""The pipeline from a definition to a checked kernel, its cache, and generated packages."""
