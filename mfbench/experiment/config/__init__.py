"""Parsing and validation of configs, and their expansion into methods and datasets."""
