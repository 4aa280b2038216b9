"""Subspace clustering: group points by the subspace that they lie near."""
