"""Low-rank models fitted by SGD or by alternating least squares."""
