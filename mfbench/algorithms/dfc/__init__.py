"""Divide-Factor-Combine: a base solver applied to blocks of the matrix."""
