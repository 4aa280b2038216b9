"""Top-N ranking algorithms for implicit feedback."""
