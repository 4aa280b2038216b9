"""Array archives and the type tags that they store."""
