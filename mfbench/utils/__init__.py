"""Errors, logging, atomic files, hashing and settings, which every layer may import."""
