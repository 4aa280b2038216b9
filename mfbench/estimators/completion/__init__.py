"""Completion of a user-supplied matrix."""
