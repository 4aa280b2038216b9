"""Low-rank plus sparse decomposition of a user-supplied matrix, and its output files."""
