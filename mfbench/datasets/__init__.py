"""Dataset providers: the catalogue, downloads, the parsed cache, and generated data."""
