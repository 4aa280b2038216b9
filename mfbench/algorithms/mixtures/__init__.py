"""Models that blend or reweight low-rank fits."""
