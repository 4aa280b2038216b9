"""Top-N recommendation: rank the items that each user will interact with."""
