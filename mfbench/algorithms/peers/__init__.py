"""Adapters for third-party libraries, and dense reference implementations, for comparison."""
