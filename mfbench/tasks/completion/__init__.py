"""Matrix completion: estimate the missing entries of a matrix."""
