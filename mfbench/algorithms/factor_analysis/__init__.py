"""Matrix completion and robust PCA that estimate the rank, noise level and column scales."""
