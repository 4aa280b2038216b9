"""Code that several algorithm families share."""
