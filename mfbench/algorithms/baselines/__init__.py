"""Classical baselines: the mean, biases, ridge regression, neighborhood models and NMF."""
