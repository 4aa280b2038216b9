"""Readers and writers of matrices: tables, arrays, videos and word counts."""
