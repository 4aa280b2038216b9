"""Matrix completion and sensing at a fixed rank."""
