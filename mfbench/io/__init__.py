"""Readers and writers of tables and matrices."""
