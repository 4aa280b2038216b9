"""Table readers for all supported formats, and the conversion of tables to rating datasets."""
